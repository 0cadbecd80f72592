"""How far apart two classes lie in a model's feature space, on the source and on the target."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uda_seg.data.listing import spread
from uda_seg.data.parallel import read_ahead
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UserError, require_count, suggest
from uda_seg.inference.predictor import Predictor
from uda_seg.inference.scoring import ConfusionMatrix
from uda_seg.ops.resize import nearest, upsampled_argmax

CELLS_PER_IMAGE = 64  # of each class
LEAST_CELLS = 20
SHRINKAGE = 0.1


@dataclass(frozen=True)
class Features:
    """For each class, a sample (n, D) of the backbone's deepest features, in the order of the images."""

    by_class: list[Tensor]
    confusion: Tensor


@dataclass(frozen=True)
class Separation:
    distance: float  # between the two means
    spreads: tuple[float, float]  # the root mean square distance of each class from its mean
    overlap: float  # from 0, disjoint, to 1, identical
    points: tuple[Tensor, Tensor]  # (n, 2) of each class: along the discriminant, and the widest axis across it


@dataclass(frozen=True)
class Analysis:
    pairs: dict[tuple[str, str], dict[str, Separation | None]]  # by pair and domain
    confusion: Tensor  # on the target

    def rows(self) -> list[dict[str, str | float | None]]:
        rows = []
        for (first, second), domains in self.pairs.items():
            for domain, found in domains.items():
                values = (found.distance, *found.spreads, found.overlap) if found else (None,) * 4
                numbers = dict(zip(("distance", "first_spread", "second_spread", "overlap"), values, strict=True))
                rows.append({"first": first, "second": second, "domain": domain, **numbers})
        return rows


def analyze(
    predictor: Predictor,
    source: ScoredImages,
    target: ScoredImages,
    pairs: Sequence[Sequence[str]] | None = None,
    most_images: int = 200,
) -> Analysis:
    """Compares the given pairs of classes, or else those that the model confuses most on the target."""
    require_count("most_images", most_images)
    if len(predictor.members) > 1:
        raise UserError("An ensemble has no one feature space. Give one checkpoint.")
    classes, indices = predictor.classes, pair_indices(pairs or [], predictor.classes)
    domains = {
        name: collect_features(predictor, images, most_images)
        for name, images in (("source", source), ("target", target))
    }
    indices = indices or most_confused(domains["target"].confusion) or [(0, 1)]
    compared = {
        (classes[a], classes[b]): {
            name: separation(each.by_class[a], each.by_class[b]) for name, each in domains.items()
        }
        for a, b in indices
    }
    return Analysis(compared, domains["target"].confusion)


@torch.no_grad()
def collect_features(predictor: Predictor, images: ScoredImages, most_images: int) -> Features:
    member, generator = predictor.members[0], torch.Generator().manual_seed(0)
    confusion = ConfusionMatrix(len(predictor.classes))
    found: list[list[Tensor]] = [[] for _ in predictor.classes]
    for pixels, labels in read_ahead(images.read, spread(images.samples, most_images), "Reading features"):
        output = member.model(member.fit(pixels.to(predictor.device)))
        confusion.update(upsampled_argmax(output.logits, labels.shape[1:], member.model.align_corners).cpu(), labels)
        cells, owners = (
            output.features[0].flatten(1).T.float().cpu(),
            nearest(labels, output.features.shape[2:]).flatten(),
        )
        order = torch.randperm(len(cells), generator=generator)
        for index, parts in enumerate(found):
            parts.append(cells[order[owners[order] == index][:CELLS_PER_IMAGE]])
    return Features([torch.cat(parts) for parts in found], confusion.counts)


def separation(first: Tensor, second: Tensor) -> Separation | None:
    """Compares two samples (n, D), or gives None if one is too small.

    The overlap is the area that the two densities share along Fisher's discriminant: the sum of the two
    error rates at the best threshold. Discriminant and threshold are fitted on one half of each sample
    and the errors counted on the other, then the reverse. For Gaussians of equal covariance at the
    Mahalanobis distance d it is 2Φ(−d/2).
    """
    if min(len(first), len(second)) < LEAST_CELLS:
        return None
    samples = first.double(), second.double()
    early, late = zip(*(sample.tensor_split(2) for sample in samples), strict=True)
    overlap = min(1.0, (_errors(early, late) + _errors(late, early)) / 2)
    spreads = [sample.var(0, correction=0).sum().sqrt().item() for sample in samples]
    distance = (samples[0].mean(0) - samples[1].mean(0)).norm().item()
    return Separation(distance, (spreads[0], spreads[1]), overlap, _plane(*samples))


def _discriminant(first: Tensor, second: Tensor) -> Tensor:
    """The unit direction from the first class to the second that parts them best."""
    covariance = (first.T.cov() + second.T.cov()).reshape(first.shape[1], -1) / 2
    ridge = SHRINKAGE * covariance.diag().mean().clamp(min=1e-12) * torch.eye(len(covariance))
    direction = torch.linalg.solve(covariance + ridge, second.mean(0) - first.mean(0))
    return torch.nn.functional.normalize(direction, dim=0)


def _errors(fitted: Sequence[Tensor], counted: Sequence[Tensor]) -> float:
    direction = _discriminant(*fitted)

    def at(thresholds: Tensor, samples: Sequence[Tensor]) -> Tensor:
        below = [torch.searchsorted((sample @ direction).sort().values, thresholds) / len(sample) for sample in samples]
        return 1 - below[0] + below[1]

    values = (torch.cat(list(fitted)) @ direction).sort().values
    between = (values[1:] + values[:-1]) / 2
    return at(between[at(between, fitted).argmin()][None], counted).item()


def _plane(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    direction, both = _discriminant(first, second), torch.cat([first, second])
    both = both - both.mean(0)
    across = both - torch.outer(both @ direction, direction)
    widest = torch.linalg.eigh(across.T @ across).eigenvectors[:, -1]
    points = both @ torch.stack([direction, widest], dim=1)
    return points[: len(first)], points[len(first) :]


def most_confused(confusion: Tensor, count: int = 3) -> list[tuple[int, int]]:
    """The pairs with the largest sum of the shares of each class's pixels that are taken for the other."""
    shares = confusion / confusion.sum(1, keepdim=True).clamp(min=1)
    mutual = (shares + shares.T).tolist()
    pairs = itertools.combinations(confusion.sum(1).nonzero().flatten().tolist(), 2)
    return sorted(pairs, key=lambda pair: -mutual[pair[0]][pair[1]])[:count]


def pair_indices(pairs: Sequence[Sequence[str]], classes: Sequence[str]) -> list[tuple[int, int]]:
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
            raise UserError("pairs must list pairs of different classes, as in 'pairs=[[road,sidewalk]]'.")
        for name in set(map(str, pair)) - set(classes):
            raise UserError(f"pairs names '{name}', which is not a class. {suggest(name, classes)}")
    return [(classes.index(str(first)), classes.index(str(second))) for first, second in pairs]
