"""IoU from one confusion matrix over a whole data set, against full-size labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from uda_seg import distributed
from uda_seg.data.batch import Fault
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor, Tile

Metrics = dict[str, Any]
PIXELS_AT_ONCE = 2**24


def confusion_of(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Pixel counts (true class, predicted class) in int64. Labels of 255 are ignored."""
    counts = torch.zeros(classes**2, dtype=torch.long, device=labels.device)
    for ours, truth in zip(
        predicted.flatten().split(PIXELS_AT_ONCE), labels.flatten().split(PIXELS_AT_ONCE), strict=True
    ):
        pairs = truth.int().mul(classes).add_(ours)
        counts += torch.bincount(pairs, minlength=classes**2)[: classes**2]
    return counts.view(classes, classes)


class ConfusionMatrix(Metric):
    """The sum of `confusion_of` over a data set."""

    counts: Tensor
    full_state_update = False

    def __init__(self, classes: int) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.add_state("counts", torch.zeros(classes, classes, dtype=torch.long), "sum")

    def update(self, predicted: Tensor, labels: Tensor) -> None:
        self.counts += confusion_of(predicted, labels, len(self.counts))

    def compute(self) -> Tensor:
        """The sum over all ranks, each of which must call this."""
        return distributed.all_reduce(self.counts.clone())


def summarise(confusion: Tensor, classes: Sequence[str], means: Mapping[str, Sequence[str]] | None = None) -> Metrics:
    """The content of `metrics.json`. `means` names subsets of the classes to average, and may redefine `miou`."""
    counts = confusion.cpu().double()
    hits, unions = counts.diag().tolist(), (counts.sum(0) + counts.sum(1) - counts.diag()).tolist()
    iou = {name: 100 * hit / union if union else None for name, hit, union in zip(classes, hits, unions, strict=True)}
    metrics: Metrics = {"iou": iou}
    for key, subset in {"miou": classes, **(means or {})}.items():
        values = [value for name in subset if (value := iou.get(name)) is not None]
        metrics[key] = sum(values) / len(values) if values else None
    return metrics | {"confusion": confusion.tolist()}


def score(
    predictor: Predictor,
    images: ScoredImages,
    means: Mapping[str, Sequence[str]] | None = None,
    tile: Tile = True,
) -> Metrics:
    """Scores the images on all ranks together. Without any, `iou` and `miou` are null."""
    if not images.samples:
        return {"iou": None, "miou": None}
    confusion = ConfusionMatrix(len(predictor.classes)).to(predictor.device)

    def count() -> None:
        for batch in filter(None, images):
            if isinstance(batch, Fault):
                raise UserError(batch.message)
            confusion.update(predictor.segment(batch.images, tile).labels, batch.labels.to(predictor.device))

    distributed.on_all_ranks(count)
    return summarise(confusion.compute(), predictor.classes, means) | {"images": len(images.samples)}


def flattened(metrics: Metrics, domain: str) -> dict[str, float]:
    """Scores under the names that they are logged with."""
    row = {f"score/{domain}_{key}": value for key, value in metrics.items() if key.startswith("miou")}
    row |= {f"{domain}_iou/{name}": value for name, value in (metrics["iou"] or {}).items()}
    return {name: value for name, value in row.items() if value is not None}
