"""Choosing the images to label, so that their features cover the target's (greedy facility location).

An image is described by a sample of its feature cells. A cell is covered as well as it resembles the nearest
cell of a chosen image. Each predicted class weighs the same, as in mIoU, and doubtful cells weigh more.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain
from uda_seg.data.listing import Sample, spread
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor
from uda_seg.inference.trained_on import LabelledData, Unseen

CELLS_PER_IMAGE = 64


class Cells(NamedTuple):
    """A sample of one image's feature map."""

    features: Tensor  # (n, D)
    areas: Tensor  # (n, C): the share of the image that each cell stands for, by predicted class
    doubt: Tensor  # (n,): one less the winning probability


class Choice(NamedTuple):
    candidate: int
    stands_for: int  # the candidates that resemble it more than any other chosen or labelled image
    gains: list[float]  # by class: the percentage of what was still uncovered that it covers
    doubt: float  # in percent, over the classes that it shows


class Suggestion(NamedTuple):
    samples: list[Sample]
    choices: list[Choice]
    candidates: int
    left_out: list[str]  # the names of those that have labels already


def suggest_images(
    predictor: Predictor, domain: Domain, samples: list[Sample], runs: Sequence[LabelledData], count: int, most: int
) -> Suggestion:
    """Considers about `most` of the samples, evenly spread, so that time and memory do not grow with the target."""

    def cells_of(owner: Domain, images: Sequence[Sample]) -> list[Cells]:
        return [sample_cells(predictor, pixels) for pixels in owner.read_each(owner.read_native, images, "Looking")]

    labelled = [(run.labelled, run.labelled_samples()) for run in runs if run.labelled]
    samples = spread(samples, most + sum(len(images) for _, images in labelled))
    unseen = Unseen.of(runs, domain, samples)
    if not unseen.are_left_out:
        raise UserError("All of these images have been trained on with labels. Give others as input=.")
    covered = [cells for owner, images in labelled for cells in cells_of(owner, images)]
    covered = covered or cells_of(domain, [sample for sample in samples if sample not in unseen.samples])
    choices = choose(cells_of(domain, unseen.samples), covered, count)
    chosen = [unseen.samples[choice.candidate] for choice in choices]
    return Suggestion(chosen, choices, len(unseen.samples), unseen.trained_on)


@torch.no_grad()
def sample_cells(predictor: Predictor, pixels: Pixels) -> Cells:
    """Cells are drawn so that each predicted class gets about as many, however thin it is."""
    member = predictor.members[0]
    output = member.model(member.fit(as_batch(pixels).to(predictor.device)))
    grid = output.features.shape[2], output.features.shape[3]
    confidence, labels = output.logits.softmax(1).max(1, keepdim=True)
    winners = torch.zeros_like(output.logits).scatter_(1, labels, 1)
    shares, doubt, features = (
        F.adaptive_avg_pool2d(maps.float(), grid)[0].flatten(1).T.cpu()
        for maps in (winners, 1 - confidence, output.features)
    )
    chances = (shares / shares.sum(0).clamp(min=1)).sum(1)
    generator = torch.Generator().manual_seed(0)
    chosen = torch.multinomial(chances, min(CELLS_PER_IMAGE, len(chances)), generator=generator)
    areas = shares[chosen] * shares.mean(0) / shares[chosen].sum(0).clamp(min=1e-6)
    return Cells(features[chosen], areas, doubt[chosen, 0])


def choose(candidates: Sequence[Cells], labelled: Iterable[Cells], count: int) -> list[Choice]:
    """The `count` candidates that add the most to what the `labelled` images cover, the best first."""
    features, areas, doubt = (torch.cat(parts) for parts in zip(*candidates, strict=True))
    owners = torch.arange(len(candidates)).repeat_interleave(torch.tensor([len(each.doubt) for each in candidates]))
    centre = features.mean(0)
    directions = F.normalize(features - centre)

    def cover(image: Cells) -> Tensor:
        return (directions @ F.normalize(image.features - centre).T).amax(1).clamp(min=0)

    weights = areas * (doubt + doubt.mean() + 1e-6)[:, None]
    weights /= weights.sum(0).clamp(min=1e-12)
    offers = torch.stack([cover(image) for image in candidates])
    offers[owners, torch.arange(len(owners))] = 0  # or an outlier would be chosen for covering itself
    covers = [torch.zeros(len(owners)), *map(cover, labelled)]
    chosen: dict[int, list[float]] = {}
    for _ in range(min(count, len(candidates))):
        covered = torch.stack(covers).amax(0)
        gains = (offers - covered).clamp_(min=0) @ weights
        best = int(gains.sum(1).index_fill(0, torch.tensor(list(chosen), dtype=torch.long), -1).argmax())
        chosen[best] = (100 * gains[best] / ((1 - covered) @ weights).clamp(min=1e-6)).tolist()
        covers.append(cover(candidates[best]))

    resemblance = torch.zeros(len(covers), len(candidates)).index_add_(1, owners, torch.stack(covers))
    followers = resemblance.argmax(0).bincount(minlength=len(covers))[-len(chosen) :].tolist()
    return [
        Choice(index, stands_for, gains, 100 * candidates[index].doubt.mean().item())
        for (index, gains), stands_for in zip(chosen.items(), followers, strict=True)
    ]
