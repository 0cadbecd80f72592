"""The LightningDataModule over a labelled source and an unlabelled target."""

import math
import os
import signal
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from uda_seg import distributed
from uda_seg.data.cache import Cache
from uda_seg.data.domain import Domain, samples_of
from uda_seg.data.formats.images import Size, checked_size
from uda_seg.data.listing import Listing, Sample, spread
from uda_seg.data.parallel import read_ahead
from uda_seg.data.pool import Pool
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.sampling import Counts, Sampling, count_classes
from uda_seg.data.scored import IMAGES_TRIED, ScoredImages
from uda_seg.data.stream import SourceSampler, Stream, TargetSampler
from uda_seg.data.views import Augmentation
from uda_seg.errors import UserError, require_count

T = TypeVar("T")
SIZES_MEASURED = 64


class AdaptationDataModule(LightningDataModule):
    """Batches of `batch_size` source crops and as many target crops, counted over all ranks.

    The classes are those of the source's map unless `classes` names them. A target with no map of its
    own reads its validation masks with the source's. The `seed` is by default that of `seed_everything`.

    `held_back_names`, each as `FOLDER NUMBER/NAME`, fixes the source's split to that of an earlier start.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        *,
        crop: Sequence[int] | int,
        batch_size: int = 4,
        classes: Sequence[str] | None = None,
        seed: int | None = None,
        augment: Augmentation | None = None,
        sampling: Sampling | None = None,
        pseudo_labels: str | Path | None = None,
        workers: int = 0,
        cache: Cache | None = None,
        held_back_names: Collection[str] | None = None,
    ) -> None:
        super().__init__()
        require_count("batch_size", batch_size)
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        require_count("seed", seed, 0)
        require_count("workers", workers, 0)
        size = checked_size("crop", crop) or 0
        self.crop = (size, size) if isinstance(size, int) else size
        require_count("crop", min(self.crop), 16)
        self.source, self.target = source, target.with_labels_like(source)
        self.classes = source.classes(classes)
        self.batch_size, self.seed, self.workers = batch_size, seed, workers
        self.augment, self.sampling, self.cache = (
            augment or Augmentation(),
            sampling,
            cache or Cache(max_gb=0),
        )
        self.stored = PseudoLabels.open(pseudo_labels) if pseudo_labels else None
        self.mapper = source.mapper(self.classes)
        self.held_back_names = held_back_names

    @cached_property
    def source_listings(self) -> list[Listing]:
        return self.source.list_labelled()

    @cached_property
    def source_split(self) -> list[tuple[list[Sample], list[Sample]]]:
        """For each of the source's folders, the samples to train on and those held back."""
        if self.held_back_names is None:
            return [self.source.split(part.samples) for part in self.source_listings]
        names, split = set(self.held_back_names), []
        for group, part in enumerate(self.source_listings):
            trained = [sample for sample in part.samples if f"{group}/{sample.name}" not in names]
            split.append((trained, [sample for sample in part.samples if f"{group}/{sample.name}" in names]))
        return split

    @cached_property
    def source_pool(self) -> Pool:
        samples_of(self.source_listings)
        return Pool(self.source, [trained for trained, _ in self.source_split], self.cache)

    @cached_property
    def target_pool(self) -> Pool:
        return Pool(self.target, [samples_of([part]) for part in self.target.list_unlabelled()], self.cache)

    @cached_property
    def held_back(self) -> ScoredImages:
        samples = [sample for _, held in self.source_split for sample in held]
        return ScoredImages(self.source, samples, self.mapper)

    @cached_property
    def validation(self) -> ScoredImages:
        return ScoredImages.validation(self.target, self.classes)

    @cached_property
    def class_counts(self) -> list[Counts]:
        count = partial(count_classes, self.source, mapper=self.mapper, classes=len(self.classes))
        return [count(group) for group in self.source_pool.groups]

    @cached_property
    def native_sizes(self) -> tuple[Size, Size] | None:
        """The smallest and largest of a sample of the images that get the target's working size."""
        sizes = self.target.measure("target", SIZES_MEASURED)[1]
        if self.source.size == self.target.size:
            sizes += self.source.measure("source", SIZES_MEASURED)[1]
        with suppress(UserError):
            sizes += self.target.native_sizes(spread(self.validation.samples, SIZES_MEASURED))
        return (min(sizes, key=math.prod), max(sizes, key=math.prod)) if sizes else None

    def describe(self) -> list[str]:
        """What was found out about the files, for a run to print at its start."""
        ranges = {"source": self.source.used_intensity, "target": self.target.used_intensity}
        return [f"{role}.intensity={list(found)}" for role, found in ranges.items() if isinstance(found, tuple)]

    def verify_labelled(self) -> None:
        """The quick check before training: every name and file size, and the content of a few files."""
        for labelled in (
            *(ScoredImages(self.source, group, self.mapper) for group in self.source_pool.groups),
            self.validation,
        ):
            labelled.verify()

    def verify_target(self, needs: frozenset[str]) -> None:
        """The same for the target and its pseudo-labels, as far as a method `needs` them."""
        if "target" in needs:
            list(read_ahead(self.target.read_image, spread(self.target_pool.samples, IMAGES_TRIED)))
        kind = self.stored.kind if self.stored else None
        if unused := {kind} - needs - {None}:
            raise UserError(f"This method does not read {unused.pop()} pseudo-labels. Leave out pseudo_labels.")
        if lacking := needs & {"hard", "soft"} - {kind}:
            raise UserError(
                f"This method needs {min(lacking)} pseudo-labels. Pass pseudo_labels=, or run its pipeline."
            )
        if self.stored:
            self.stored.require(self.target_pool.groups, self.classes)

    def stream(self, needs: frozenset[str] = frozenset({"target"}), start: int = 0) -> Stream:
        """This rank's batches. `needs` names what they must hold, as a method's `needs` does."""
        per_rank = share_of_batch(self.batch_size, distributed.world_size())
        counts = distributed.on_rank_zero(lambda: self.class_counts) if self.sampling else ()
        source = SourceSampler(self.source_pool, self.mapper, self.crop, self.augment, self.sampling, counts)
        target = None
        if "target" in needs:
            target = TargetSampler(self.target_pool, self.classes, self.crop, self.augment, needs, self.stored)
        slots = range(distributed.rank() * per_rank, (distributed.rank() + 1) * per_rank)
        return Stream(source, target, self.seed, self.batch_size, slots, start)

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        needs = getattr(self.trainer.lightning_module, "needs", frozenset({"target"}))
        return DataLoader(
            self.stream(needs, self.trainer.global_step),
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=self.workers,
            worker_init_fn=_outlive_signals,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
        )

    def val_dataloader(self) -> DataLoader[Any]:
        """The target's labelled images, or else the held-back part of the source."""
        scored = self.validation if self.validation.samples else self.held_back
        return DataLoader(scored, batch_size=None, collate_fn=_unchanged)


def share_of_batch(batch_size: int, rank_count: int, pieces: int = 1) -> int:
    """The images per domain that each rank holds."""
    parts = rank_count * pieces
    if batch_size % parts:
        sharers = f"{rank_count} ranks" + f" × {pieces} accumulated pieces" * (pieces > 1)
        fewer = "trainer.accumulate_grad_batches=1" if batch_size % rank_count == 0 else "trainer.devices=1"
        raise UserError(
            f"batch_size={batch_size} counts images over all ranks, and {sharers} cannot share it. "
            f"Pass batch_size={-(-batch_size // parts) * parts}, or {fewer}."
        )
    return batch_size // rank_count


def _unchanged(batch: T) -> T:
    return batch


def _outlive_signals(worker: int) -> None:
    """Terminals and SLURM signal every process. A worker that died of it would end the run before its save."""
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(120))
