"""The LightningDataModule over a labelled source and an unlabelled target."""

import math
import signal
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from uda_seg import distributed
from uda_seg.data.batch import global_seed
from uda_seg.data.cache import Cache
from uda_seg.data.checks import MASKS_TRIED, faults_of, leaks
from uda_seg.data.class_counts import Counts, count_classes
from uda_seg.data.domain import Domain, samples_of
from uda_seg.data.duplicates import without_copies
from uda_seg.data.formats.images import Size, checked_size
from uda_seg.data.listing import Listing, Sample, counted, parted, require_sound
from uda_seg.data.notes import notes_on
from uda_seg.data.pool import Pool
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.sampling import Sampling
from uda_seg.data.scored import ScoredImages
from uda_seg.data.stream import Alternating, SourceSampler, Stream, TargetSampler
from uda_seg.data.survey import Survey
from uda_seg.data.views import Augmentation
from uda_seg.errors import UserError, require_count

SIZES_MEASURED = 64


class AdaptationDataModule(LightningDataModule):
    """Batches of `batch_size` source crops and as many target crops, counted over all ranks.

    The classes are those of the source's map unless `classes` names them. A target with no map of its
    own reads its validation masks with the source's. The `seed` is by default that of `seed_everything`.

    `held_back_names`, each as `FOLDER NUMBER/NAME`, fixes the source's split to that of an earlier start.

    `labelled` holds a few target images with labels, which fill every second slot of the source's stream.
    Validation images with the same pixels as one of them are left out.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        *,
        crop: Sequence[int] | int,
        labelled: Domain | None = None,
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
        seed = global_seed() if seed is None else seed
        require_count("seed", seed, 0)
        require_count("workers", workers, 0)
        size = checked_size("crop", crop) or 0
        self.crop = (size, size) if isinstance(size, int) else size
        require_count("crop", min(self.crop), 16)
        if labelled and labelled.hold_back:
            raise UserError("labelled.hold_back has no effect, as all of these images are trained on. Leave it out.")
        self.source, self.labelled = source, labelled
        self.target = target.with_labels_like(source)
        if labelled:
            self.target = self.target.without_labels_of(labelled)
            self.labelled = labelled.with_pixels_like(self.target)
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
        groups = [part.samples for part in self.source_listings]
        if self.held_back_names is None:
            return self.source.split(groups)
        held = [name.partition("/") for name in self.held_back_names]
        return [
            parted(samples, {name for number, _, name in held if number == str(group)})
            for group, samples in enumerate(groups)
        ]

    @cached_property
    def source_pool(self) -> Pool:
        samples_of(self.source_listings)
        return Pool(self.source, [trained for trained, _ in self.source_split], self.cache)

    @cached_property
    def labelled_listings(self) -> list[Listing]:
        return self.labelled.list_labelled("labelled") if self.labelled else []

    @cached_property
    def labelled_pool(self) -> Pool | None:
        return self._pool(self.labelled, self.labelled_listings) if self.labelled else None

    @cached_property
    def target_listings(self) -> list[Listing]:
        return self.target.list_unlabelled()

    @cached_property
    def target_pool(self) -> Pool:
        return Pool(self.target, [trained for trained, _ in self._target_split], self.cache)

    @property
    def held_back_target(self) -> list[Sample]:
        """Unlabelled images that are not trained on, by `target.hold_back`."""
        return [sample for _, held in self._target_split for sample in held]

    @cached_property
    def _target_split(self) -> list[tuple[list[Sample], list[Sample]]]:
        return self.target.split([samples_of([part]) for part in self.target_listings])

    def _pool(self, domain: Domain, listings: list[Listing]) -> Pool:
        return Pool(domain, [samples_of([part]) for part in listings], self.cache)

    @cached_property
    def held_back(self) -> ScoredImages:
        samples = [sample for _, held in self.source_split for sample in held]
        return ScoredImages(self.source, samples, self.mapper)

    @cached_property
    def validation_listings(self) -> list[Listing]:
        return self.target.list_validation()

    @cached_property
    def validation(self) -> ScoredImages:
        samples = samples_of(self.validation_listings)
        if pool := self.labelled_pool:
            samples = without_copies(self.target, samples, pool.domain, pool.samples)
        return ScoredImages(self.target, samples, self.target.mapper(self.classes))

    def _counts(self, pool: Pool) -> list[Counts]:
        mapper = pool.domain.mapper(self.classes)
        return [count_classes(pool.domain, group, mapper, len(self.classes)) for group in pool.groups]

    def _stored_counts(self) -> list[Counts]:
        assert self.stored is not None
        return [self.stored.count(*each, self.classes) for each in enumerate(self.target_pool.groups)]

    @cached_property
    def native_sizes(self) -> tuple[Size, Size] | None:
        """The smallest and largest of a sample of the images that get the target's working size."""
        parts = [(self.target, "target_listings"), (self.target, "validation_listings")]
        parts += [(self.source, "source_listings")] * (self.source.size == self.target.size)
        sizes = []
        for domain, listings in parts:
            with suppress(UserError):  # a part that is not trained on may be missing
                sizes += domain.native_sizes(samples_of(getattr(self, listings)), SIZES_MEASURED)
        return (min(sizes, key=math.prod), max(sizes, key=math.prod)) if sizes else None

    def describe(self) -> list[str]:
        """How the files were understood, for a run to print at its start."""
        lines = notes_on("source", self.source, self.source_listings)
        if self.labelled:
            lines += notes_on("labelled", self.labelled, self.labelled_listings)
        with suppress(UserError):  # a target that is not trained on may be missing
            lines += notes_on("target", self.target, self.target_listings)
        lines += notes_on("validation", self.target, self.validation_listings)
        if copies := len(samples_of(self.validation_listings)) - len(self.validation.samples):
            lines.append(f"Validation: leaves out {counted(copies, 'image')} that training sees with labels.")
        return lines

    def verify_labelled(self) -> None:
        """The checks of `uda-seg check` before training: on every name and file size, and on a few files' content."""
        source = self._survey("source", self.source, self.source_listings)
        if self.labelled:
            self._survey("labelled", self.labelled, self.labelled_listings)
        validation = self._survey("validation", self.target, [Listing(self.validation.samples)])
        require_sound(leaks(source, validation))

    def _survey(self, role: str, domain: Domain, listings: list[Listing]) -> Survey:
        mapper = None if role == "target" else domain.mapper(self.classes)
        survey = Survey(role, domain, listings, mapper, MASKS_TRIED)
        require_sound(faults_of(survey))
        return survey

    def verify_target(self, needs: frozenset[str]) -> None:
        """The same for the target and its pseudo-labels, as far as a method `needs` them."""
        if "target" in needs:
            self._survey("target", self.target, self.target_listings)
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
        samplers = [self._sampler("source", self.source_pool, self.augment.source_scale)]
        if self.labelled_pool:
            samplers.append(self._sampler("labelled", self.labelled_pool, self.augment.target_scale))
        target = None
        if "target" in needs:
            counts = distributed.on_rank_zero(self._stored_counts) if "balanced" in needs else ()
            target = TargetSampler(self.target_pool, self.classes, self.crop, self.augment, needs, self.stored, counts)
        slots = range(distributed.rank() * per_rank, (distributed.rank() + 1) * per_rank)
        return Stream(Alternating(samplers), target, self.seed, self.batch_size, slots, start)

    def _sampler(self, purpose: str, pool: Pool, scale: Sequence[float]) -> SourceSampler:
        counts = distributed.on_rank_zero(lambda: self._counts(pool)) if self.sampling else ()
        mapper = pool.domain.mapper(self.classes)
        return SourceSampler(pool, mapper, self.crop, scale, self.augment.flip, self.sampling, counts, purpose)

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        needs = getattr(self.trainer.lightning_module, "needs", frozenset({"target"}))
        return DataLoader(
            self.stream(needs, self.trainer.global_step),
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=self.workers,
            # Python's default, a fork server, imports the user's script again in each worker.
            multiprocessing_context="fork" if self.workers and sys.platform == "linux" else None,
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


def _unchanged[T](batch: T) -> T:
    return batch


def _outlive_signals(worker: int) -> None:
    """Terminals and SLURM signal every process. A worker that died of it would end the run before its save."""
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(120))
