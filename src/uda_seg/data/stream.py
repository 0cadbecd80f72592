"""Training data as one endless stream: each sample is a function of (seed, step, slot in the global batch)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from uda_seg.data.batch import Batch, Fault, SourceBatch, TargetBatch
from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import Size
from uda_seg.data.label_map import LabelMap
from uda_seg.data.pool import Pool
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.sampling import BalancedSampling, Counts, Sampling
from uda_seg.data.strong_view import strong_view
from uda_seg.data.views import Augmentation, View
from uda_seg.errors import UserError
from uda_seg.ops.draws import generator

Fields = dict[str, NDArray[Any]]
Drawn = tuple[tuple[int, int], Pixels, View]  # the group and index of an image, its pixels, and a view of it
IMAGE_FIELDS = ("images", "style", "whole", "strong")


@dataclass
class SourceSampler:
    pool: Pool
    mapper: LabelMap
    crop: Size
    scale: Sequence[float]
    flip: bool
    sampling: Sampling | None = None
    counts: Sequence[Counts] = ()  # for each group, if there is a `sampling`
    purpose: str = "source"

    def __call__(self, seed: int, position: int) -> Fields:
        rng = generator(self.purpose, seed, position)
        group, index = self.pool.locate(self.purpose, seed, position)
        if self.sampling:
            index, wanted = self.sampling.choose(rng, self.counts[group])
        sample = self.pool.groups[group][index]
        image, labels = self.pool.image(sample), self.pool.labels(sample, self.mapper)
        draw = partial(View.draw, rng, image.shape, self.crop, self.scale, self.flip)
        view = self.sampling.place(rng, labels, wanted, draw) if self.sampling else draw()
        return {"images": view.image(image), "labels": view.labels(labels)}


@dataclass
class Alternating:
    """Samplers that take the positions of the stream in turn. Each sees a stream of its own, without gaps."""

    samplers: Sequence[SourceSampler]

    def __call__(self, seed: int, position: int) -> Fields:
        own_position, turn = divmod(position, len(self.samplers))
        return self.samplers[turn](seed, own_position)


@dataclass
class TargetSampler:
    pool: Pool
    classes: Sequence[str]
    crop: Size
    augment: Augmentation
    needs: frozenset[str] = frozenset()
    stored: PseudoLabels | None = None
    counts: Sequence[Counts] = ()  # of each group's stored labels, if every second crop is to be class-balanced

    def __call__(self, seed: int, position: int) -> Fields:
        draw = self._draw
        if self.counts:
            position, is_balanced = divmod(position, 2)
            draw = self._draw_by_class if is_balanced else draw
        (group, index), image, view = draw("target", seed, position)
        sample = self.pool.groups[group][index]
        fields: Fields = {"images": view.image(image), "ids": np.array([group, index]), "theta": view.theta()}
        fields["valid"], fields["trusted"] = view.inside(), view.inside(self.pool.domain.margins)
        if self.stored and self.stored.kind == "hard":
            fields["hard_labels"] = view.labels(self.stored.read_hard(group, sample, self.classes))
        elif self.stored:
            fields["soft_labels"] = self.stored.read_soft(group, sample, self.classes)
        if "style" in self.needs:
            _, other, other_view = self._draw("style", seed, position)
            fields["style"] = other_view.image(other)
        if "whole" in self.needs:
            fields["whole"] = image
        if "strong" in self.needs:
            strong = strong_view(fields["images"], generator("strong view", seed, position))
            fields["strong"], fields["strong_valid"], fields["strong_theta"] = strong
        return fields

    def _draw(self, purpose: str, seed: int, position: int) -> Drawn:
        group, index = self.pool.locate(purpose, seed, position)
        image, rng = self.pool.image(self.pool.groups[group][index]), generator(purpose, seed, position)
        return (group, index), image, self._view(rng, image)

    def _draw_by_class(self, purpose: str, seed: int, position: int) -> Drawn:
        assert self.stored is not None
        sampling, rng = BalancedSampling(), generator(f"{purpose} by class", seed, position)
        group = position % len(self.pool.groups)
        index, wanted = sampling.choose(rng, self.counts[group])
        sample = self.pool.groups[group][index]
        image, labels = self.pool.image(sample), self.stored.read_hard(group, sample, self.classes)
        return (group, index), image, sampling.place(rng, labels, wanted, partial(self._view, rng, image))

    def _view(self, rng: Generator, image: Pixels) -> View:
        return View.draw(rng, image.shape, self.crop, self.augment.target_scale, self.augment.flip)


@dataclass
class Stream(IterableDataset[Batch | Fault]):
    """One rank's batches from the step `start` on. Loader workers take turns, so their number changes nothing."""

    source: Alternating
    target: TargetSampler | None
    seed: int
    batch_size: int
    slots: range
    start: int = 0

    def __iter__(self) -> Iterator[Batch | Fault]:
        worker = get_worker_info()
        for step in (
            itertools.count(self.start + worker.id, worker.num_workers) if worker else itertools.count(self.start)
        ):
            try:
                yield self.batch(step)
            except UserError as error:
                yield Fault(str(error))

    def batch(self, step: int) -> Batch:
        positions = [step * self.batch_size + slot for slot in self.slots]
        source = SourceBatch(**_stack([self.source(self.seed, position) for position in positions]))
        target = None
        if self.target:
            target = TargetBatch(**_stack([self.target(self.seed, position) for position in positions]))
        return Batch(self.seed, step, self.slots.start, source, target)


def _stack(samples: list[Fields]) -> dict[str, Tensor]:
    batch = {}
    for key in samples[0]:
        if len({sample[key].shape for sample in samples}) > 1:
            raise UserError("This method batches whole target images, which differ in size. Set target.size=[H,W].")
        tensor = torch.from_numpy(np.ascontiguousarray(np.stack([sample[key] for sample in samples])))
        batch[key] = tensor.permute(0, 3, 1, 2) if key in IMAGE_FIELDS else tensor
    return batch
