"""How far each of several models agrees with their ensemble, without labels (after EnsV; Hu et al., NeurIPS 2024).

That finds a model that has collapsed or gone astray. It does not find the best, which may be the one that differs.
"""

import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import working_size
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor
from uda_seg.inference.scoring import confusion_of, summarise

GRID_SIDE = 128  # the short side at which predictions are compared
# An outlier has under half the median, or is below it by this many median absolute deviations and points.
OUTLIER_DEVIATIONS, OUTLIER_POINTS = 3, 10


class Agreement(NamedTuple):
    checkpoint: str
    agreement: float  # its mIoU against the arg-max of the mean softmax of all
    outlier: bool


def agreements(
    checkpoints: Sequence[Path], open_model: Callable[[Path], tuple[Predictor, Iterable[Pixels]]]
) -> list[Agreement]:
    """In the order given. `open_model` loads one, with the images as it reads them; one is in memory at a time."""
    totals: dict[int, Tensor] = {}
    votes: list[Tensor] = []
    classes: tuple[str, ...] = ()
    for path in checkpoints:
        predictor, images = open_model(path)
        if predictor.classes != (classes := classes or predictor.classes):
            raise UserError(f"{path} has other classes than {checkpoints[0]}. Give the runs of one task.")
        labels = []
        for index, pixels in enumerate(images):
            grid = working_size((pixels.shape[0], pixels.shape[1]), GRID_SIDE)
            probabilities = predictor.probabilities(as_batch(pixels), grid)[0].flatten(1).cpu()
            totals[index] = totals.get(index, 0) + probabilities
            labels.append(probabilities.max(0).indices.to(torch.uint8))
        votes.append(torch.cat(labels))
    ensemble = torch.cat([total.max(0).indices for total in totals.values()])
    scores = [summarise(confusion_of(vote, ensemble, len(classes)), classes)["miou"] for vote in votes]
    return list(map(Agreement, map(str, checkpoints), scores, outliers(scores), strict=True))


def outliers(scores: Sequence[float]) -> list[bool]:
    median = statistics.median(scores)
    deviation = statistics.median(abs(score - median) for score in scores)
    bound = max(median / 2, median - max(OUTLIER_POINTS, OUTLIER_DEVIATIONS * deviation))
    return [score < bound for score in scores]
