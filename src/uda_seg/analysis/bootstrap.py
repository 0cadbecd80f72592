"""IoU with a confidence interval, from a bootstrap over images.

The interval is the score ± Student's t × the bootstrap's standard error. The usual percentile
interval is too narrow for the handful of labelled images that a user has.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor

LEVEL = 0.9
RESAMPLES = 1000
LEAST_IMAGES = 3

Numbers = NDArray[np.float64]


class Estimate(NamedTuple):
    """In percent. There is no value for a class that is absent, and no interval from too few images."""

    value: float | None
    interval: tuple[float, float] | None


class Counts(NamedTuple):
    """Pixels by image and class (n, C): all that one model's IoU on any choice of the images needs."""

    hits: Numbers
    unions: Numbers
    labelled: Numbers

    @classmethod
    def of(cls, confusion: Tensor) -> Self:
        """Of one image."""
        counts = confusion.cpu().double().numpy()
        hits, labelled = np.diag(counts), counts.sum(1)
        return cls(hits[None].copy(), (labelled + counts.sum(0) - hits)[None], labelled[None])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def miou(self, weights: Numbers, classes: Sequence[int]) -> Numbers:
        """The mean IoU of these classes, for each row of weights (R, n) on the images. NaN if all are absent."""
        hits, unions = weights @ self.hits[:, classes], weights @ self.unions[:, classes]
        with np.errstate(invalid="ignore"):
            return np.asarray(100 * np.nansum(hits / unions, axis=1) / (unions > 0).sum(1))


class Bootstrap:
    """One set of resamples of `images` images, so that all models and classes are paired."""

    def __init__(self, images: int) -> None:
        draws = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES)
        self.weights = np.vstack([np.ones(images), draws])  # the first row is the sample itself

    def score(self, counts: Counts, classes: Sequence[int]) -> Estimate:
        return _estimate(counts.miou(self.weights, classes), _showing(counts, classes), lowest=0)

    def difference(self, first: Counts, second: Counts, classes: Sequence[int]) -> Estimate:
        """The second model's score less the first's."""
        values = second.miou(self.weights, classes) - first.miou(self.weights, classes)
        return _estimate(values, _showing(first, classes), lowest=-100)


def _showing(counts: Counts, classes: Sequence[int]) -> int:
    """The number of images whose labels show any of the classes."""
    return int(counts.labelled[:, classes].any(1).sum())


def _estimate(values: Numbers, images: int, lowest: float) -> Estimate:
    if math.isnan(value := float(values[0])):
        return Estimate(None, None)
    if images < LEAST_IMAGES:
        return Estimate(value, None)
    standard_error = np.nanstd(values[1:]) * math.sqrt(images / (images - 1))
    margin = float(stdtrit(images - 1, (1 + LEVEL) / 2) * standard_error)
    return Estimate(value, (max(lowest, value - margin), min(100, value + margin)))
