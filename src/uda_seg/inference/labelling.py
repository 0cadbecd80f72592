"""Pseudo-labelling the target with a trained model, on all ranks together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uda_seg import distributed
from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import working_size
from uda_seg.data.listing import Sample
from uda_seg.data.parallel import read_ahead
from uda_seg.data.pool import Pool
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.scored import as_batch
from uda_seg.errors import require_count, require_range
from uda_seg.files import atomic
from uda_seg.inference.predictor import Predictor
from uda_seg.ops.losses import IGNORE
from uda_seg.ops.resize import nearest

LEVELS = 2**15  # confidences are counted in steps of 1 / LEVELS


def class_balanced_labels(
    predictor: Predictor, pool: Pool, folder: Path, quantile: float = 0.66, cap: float = 0.9
) -> None:
    """FDA's: each class keeps the pixels from its `quantile` of confidence on, and all that reach `cap`.

    The network runs once. Its confidences wait on disk until the histograms give the thresholds.
    """
    require_range("quantile", quantile, 0, 1)
    require_range("cap", cap, 0, 1)
    predictor = _at_working_size(predictor)
    store, classes = PseudoLabels(folder, "hard", predictor.classes), len(predictor.classes)
    histograms = torch.zeros(classes * LEVELS, dtype=torch.long, device=predictor.device)

    def predict(images: Tensor) -> Tensor:
        labels, confidence = predictor.segment(images, confidence=True)
        assert confidence is not None
        levels = confidence.mul_(LEVELS).clamp_(max=LEVELS - 1).short()
        bins = torch.add(levels, labels.long(), alpha=LEVELS).flatten()
        histograms.index_add_(0, bins, histograms.new_ones(1).expand_as(bins))
        return torch.stack([labels.short(), levels], dim=1)

    def hold(group: int, sample: Sample, found: Any) -> None:
        with atomic(store.path(group, sample).with_suffix(".held"), durable=False) as file:
            np.save(file, found)

    def cut(item: tuple[int, Sample]) -> None:
        labels, levels = np.load(path := store.path(*item).with_suffix(".held"))
        store.write_hard(*item, np.where(levels < thresholds.take(labels), IGNORE, labels).astype(np.uint8))
        path.unlink()

    _label(pool, predict, hold)
    thresholds = (
        threshold_levels(distributed.all_reduce(histograms).view(classes, LEVELS).cpu(), quantile, cap).int().numpy()
    )
    distributed.on_all_ranks(lambda: list(read_ahead(cut, _share(pool), "Writing labels")))
    distributed.on_rank_zero(
        lambda: store.finish(thresholds=dict(zip(store.classes, (thresholds / LEVELS).tolist(), strict=True)))
    )


def threshold_levels(histograms: Tensor, quantile: float, cap: float) -> Tensor:
    """Per class, the level of the confidence at the sorted index round(quantile·n), or that of `cap` if lower."""
    counts = histograms.sum(1, keepdim=True)
    index = torch.minimum((quantile * counts.double()).round().long(), counts - 1)
    return (histograms.cumsum(1) <= index).sum(1).clamp(max=int(cap * LEVELS))


def confident_labels(predictor: Predictor, pool: Pool, folder: Path, threshold: float = 0.95) -> None:
    """ProDA's: the mean softmax of the image and its mirror image, where its confidence is above `threshold`."""
    require_range("threshold", threshold, 0, 1)
    store = PseudoLabels(folder, "hard", predictor.classes)

    def predict(images: Tensor) -> Tensor:
        plain, mirrored = (predictor.probabilities(view, images.shape[2:]) for view in (images, images.flip(3)))
        confidence, labels = plain.add_(mirrored.flip(3)).div_(2).max(1)
        return labels.to(torch.uint8).masked_fill_(confidence <= threshold, IGNORE)

    _label(pool, predict, store.write_hard)
    distributed.on_rank_zero(store.finish)


def soft_labels(predictor: Predictor, pool: Pool, folder: Path, stride: int = 8) -> None:
    """The softmax on a grid of about 1/`stride` of the working size: 1.3 MB for a Cityscapes frame."""
    require_count("stride", stride)
    store = PseudoLabels(folder, "soft", predictor.classes)
    _label(
        pool,
        lambda x: predictor.probabilities(x, [side // stride + 1 for side in x.shape[2:]]),
        store.write_soft,
    )
    distributed.on_rank_zero(store.finish)


def predicted_labels(predictor: Predictor, pool: Pool, folder: Path) -> None:
    """The masks that `predict` gives, brought to the pool's working size. They are for a student of another size."""
    store = PseudoLabels(folder, "hard", predictor.classes)

    def predict(images: Tensor) -> Tensor:
        size = working_size((images.shape[2], images.shape[3]), pool.domain.size)
        return nearest(predictor.segment(images).labels, size)

    _label(pool, predict, store.write_hard, pool.domain.read_native)
    distributed.on_rank_zero(store.finish)


def _at_working_size(predictor: Predictor) -> Predictor:
    """FDA labels at the size that it trains at, and enlarges logits, unlike when it scores."""
    return Predictor([(m.model, replace(m.framing, size=None, upsample="logits")) for m in predictor.members])


def _share(pool: Pool) -> list[tuple[int, Sample]]:
    return list(distributed.shard([(group, sample) for group, samples in enumerate(pool.groups) for sample in samples]))


def _label(
    pool: Pool,
    predict: Callable[[Tensor], Tensor],
    write: Callable[[int, Sample, Any], None],
    read: Callable[[Sample], Pixels] | None = None,
) -> None:
    """Reads, predicts and writes side by side."""

    def results() -> Iterator[tuple[int, Sample, Any]]:
        items = _share(pool)
        images = read_ahead(read or pool.image, [sample for _, sample in items], "Labelling")
        for item, pixels in zip(items, images, strict=True):
            yield *item, predict(as_batch(pixels))[0].cpu().numpy()

    distributed.on_all_ranks(lambda: list(read_ahead(lambda result: write(*result), results())))


LABELLERS: dict[str, Callable[..., None]] = {
    "class_balanced": class_balanced_labels,
    "confident": confident_labels,
    "soft": soft_labels,
}
