"""Two models on the same images: which is better if there are labels, and else only where they differ."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from uda_seg.analysis.bootstrap import Bootstrap, Counts, Estimate
from uda_seg.analysis.evaluation import Means, averaged
from uda_seg.data.classes import Pixels, palette
from uda_seg.data.domain import Domain
from uda_seg.data.label_map import LabelMap
from uda_seg.data.listing import Sample
from uda_seg.data.overlays import thumbnails
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor, Tile
from uda_seg.inference.scoring import confusion_of, summarise

SHOWN_IMAGES = 6


class Contender(NamedTuple):
    predictor: Predictor
    domain: Domain  # which reads the images as this model expects them


class ImageResult(NamedTuple):
    name: str
    differing: float  # the percentage of pixels that the models label differently
    scores: list[float | None]  # each model's mIoU, if there are labels

    @property
    def badness(self) -> float:
        """Largest where the second model is worst or, without labels, where the models differ most."""
        return -(100 if self.scores[1] is None else self.scores[1]) if self.scores else self.differing


class Paired(NamedTuple):
    first: Estimate
    second: Estimate
    difference: Estimate


@dataclass(frozen=True)
class Comparison:
    classes: tuple[str, ...]
    agreement: Tensor  # pixel counts by the first model's class and the second's
    images: list[ImageResult]
    worst: list[tuple[ImageResult, list[Image.Image]]]  # the image, each model's mask, and any labels
    miou: Paired | None  # None without labels
    iou: dict[str, Paired]


def shared_classes(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """The classes of the model that has all the other's, as after fine-tuning with a new one, or else the second's."""
    fewer, more = (second, first) if len(second) < len(first) else (first, second)
    if missing := [name for name in fewer if name not in more]:
        raise UserError(f"Each model has a class that the other lacks, such as '{missing[0]}'. Compare like with like.")
    return tuple(more)


def compare_models(
    first: Contender,
    second: Contender,
    samples: Sequence[Sample],
    mapper: LabelMap | None = None,
    means: Means = None,
    tile: Tile = True,
) -> Comparison:
    """With a `mapper`, the samples' labels are read and both models are scored."""
    classes = shared_classes(first.predictor.classes, second.predictor.classes)
    agreement = torch.zeros(len(classes), len(classes), dtype=torch.long)
    counts: list[list[Counts]] = [[], []]
    results: list[ImageResult] = []
    worst: list[tuple[float, int, list[Image.Image]]] = []

    def read(sample: Sample) -> tuple[Pixels, Pixels, list[Tensor]]:
        pixels = first.domain.read_native(sample)
        others = pixels if second.domain == first.domain else second.domain.read_native(sample)
        return pixels, others, [torch.from_numpy(mapper(first.domain.read_mask(sample)))] if mapper else []

    for index, (pixels, others, labels) in enumerate(first.domain.read_each(read, samples, "Comparing")):
        masks = [_mask(first.predictor, pixels, classes, tile), _mask(second.predictor, others, classes, tile)]
        between = confusion_of(masks[1], masks[0], len(classes))
        agreement += between
        confusions = [confusion_of(mask, truth, len(classes)) for truth in labels for mask in masks]
        for own, confusion in zip(counts, confusions, strict=False):
            own.append(Counts.of(confusion))
        scores = [summarise(confusion, classes, means)["miou"] for confusion in confusions]
        results.append(result := ImageResult(samples[index].name, differing_share(between), scores))
        if len(worst) < SHOWN_IMAGES or result.badness > worst[-1][0]:
            pictures = thumbnails(pixels, [mask.numpy() for mask in (*masks, *labels)], palette(classes))
            worst = heapq.nlargest(SHOWN_IMAGES, [*worst, (result.badness, index, pictures)])

    shown = [(results[index], pictures) for _, index, pictures in worst]
    if not mapper:
        return Comparison(classes, agreement, results, shown, None, {})
    bootstrap, both = Bootstrap(len(samples)), [Counts.joined(own) for own in counts]
    by_class = {name: _paired(bootstrap, both, [index]) for index, name in enumerate(classes)}
    overall = _paired(bootstrap, both, averaged(classes, means)["miou"])
    return Comparison(classes, agreement, results, shown, overall, by_class)


def differing_share(between: Tensor) -> float:
    return 100 - 100 * between.trace().item() / between.sum().item()


def _mask(predictor: Predictor, pixels: Pixels, classes: tuple[str, ...], tile: Tile) -> Tensor:
    """The prediction (H, W), in the indices of `classes`."""
    labels = predictor.segment(as_batch(pixels), tile).labels[0].cpu()
    if predictor.classes == classes:
        return labels
    return torch.tensor([classes.index(name) for name in predictor.classes], dtype=torch.uint8)[labels.int()]


def _paired(bootstrap: Bootstrap, both: list[Counts], classes: list[int]) -> Paired:
    first, second = both
    scores = bootstrap.score(first, classes), bootstrap.score(second, classes)
    return Paired(*scores, bootstrap.difference(first, second, classes))
