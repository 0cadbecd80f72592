"""Ranking models without labels, by their agreement with their own ensemble (EnsV; Hu et al., NeurIPS 2024)."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from uda_seg.data.formats.images import read_image, working_size
from uda_seg.data.parallel import read_ahead
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import load
from uda_seg.inference.scoring import ConfusionMatrix, summarise

GRID_SIDE = 128  # the short side at which predictions are compared
LEAST_CANDIDATES = 2


def rank_checkpoints(checkpoints: Sequence[Path], images: Sequence[Path]) -> list[tuple[Path, float]]:
    """Each checkpoint with its mIoU against the arg-max of the mean softmax of all, the best first.

    One model is in memory at a time. A model that predicts one class scores near 0, however sure it is.
    """
    if len(checkpoints) < LEAST_CANDIDATES:
        raise UserError("A ranking needs at least two checkpoints. Train more runs, or keep snapshots.")
    totals: dict[int, Tensor] = {}
    votes, classes = {}, None
    for path in checkpoints:
        predictor = load(path, precision="auto")
        if predictor.classes != (classes := classes or predictor.classes):
            raise UserError(f"{path} has other classes than {checkpoints[0]}. Rank runs of one task together.")
        labels = []
        for index, pixels in enumerate(read_ahead(read_image, images, path.parent.name)):
            grid = working_size((pixels.shape[0], pixels.shape[1]), GRID_SIDE)
            probabilities = predictor.probabilities(as_batch(pixels), grid)[0].flatten(1).cpu()
            totals[index] = totals.get(index, 0) + probabilities
            labels.append(probabilities.max(0).indices.to(torch.uint8))
        votes[path] = torch.cat(labels)
    ensemble = torch.cat([total.max(0).indices for total in totals.values()])
    ranking = []
    for path, vote in votes.items():
        confusion = ConfusionMatrix(len(predictor.classes))
        confusion.update(vote, ensemble)
        ranking.append((path, summarise(confusion.counts, predictor.classes)["miou"]))
    return sorted(ranking, key=lambda entry: -entry[1])
