"""One model's score on labelled images, with its interval and each image's own."""

from collections.abc import Mapping, Sequence

import torch

from uda_seg.analysis.bootstrap import LEVEL, Bootstrap, Counts
from uda_seg.data.scored import ScoredImages
from uda_seg.inference.predictor import Predictor, Tile
from uda_seg.inference.scoring import Metrics, confusion_of, summarise

Means = Mapping[str, Sequence[str]] | None


def evaluate_images(predictor: Predictor, images: ScoredImages, means: Means = None, tile: Tile = True) -> Metrics:
    """What `score` gives, in one process, with `interval` and `per_image`."""
    classes = predictor.classes
    total = torch.zeros(len(classes), len(classes), dtype=torch.long)
    parts, per_image = [], []
    batches = images.domain.read_each(images.read, images.samples, "Scoring")
    for sample, batch in zip(images.samples, batches, strict=True):
        predicted = predictor.segment(batch.images, tile).labels
        confusion = confusion_of(predicted, batch.labels.to(predicted.device), len(classes)).cpu()
        total += confusion
        parts.append(Counts.of(confusion))
        own = summarise(confusion, classes, means)
        per_image.append({"name": sample.name, "miou": own["miou"], "iou": own["iou"]})

    counts, bootstrap = Counts.joined(parts), Bootstrap(len(parts))
    interval: Metrics = {"level": LEVEL}
    interval["iou"] = {name: bootstrap.score(counts, [index]).interval for index, name in enumerate(classes)}
    interval |= {key: bootstrap.score(counts, subset).interval for key, subset in averaged(classes, means).items()}
    return summarise(total, classes, means) | {"images": len(parts), "interval": interval, "per_image": per_image}


def averaged(classes: Sequence[str], means: Means) -> dict[str, list[int]]:
    """The indices of the classes in each mean."""
    subsets = {"miou": classes, **(means or {})}
    return {key: [classes.index(name) for name in names if name in classes] for key, names in subsets.items()}
