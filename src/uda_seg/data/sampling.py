"""Showing the network rare classes more often than uniform sampling would."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from uda_seg.data.class_counts import Counts
from uda_seg.data.classes import Pixels
from uda_seg.data.views import View
from uda_seg.errors import UserError, require_range


class Sampling(Protocol):
    def choose(self, rng: Generator, counts: Counts) -> tuple[int, int]:
        """An image and the class that it is wanted for, from each image's pixels per class (images, C)."""

    def place(self, rng: Generator, labels: Pixels, wanted: int, draw: Callable[[], View]) -> View:
        """A view that shows the wanted class. `draw` gives a random one."""


@dataclass(frozen=True)
class RareClassSampling:
    """DAFormer's: P(c) = softmax((1 − f_c) / T), then any image with over `min_pixels` of class c."""

    temperature: float = 0.01
    min_pixels: int = 3000
    min_crop_ratio: float = 0.5

    def __post_init__(self) -> None:
        require_range("sampling.temperature", self.temperature, 1e-6)

    def choose(self, rng: Generator, counts: Counts) -> tuple[int, int]:
        eligible = counts > self.min_pixels
        if not eligible.any():
            raise UserError(f"No mask has over {self.min_pixels} pixels of a class. Lower sampling.min_pixels.")
        logits = np.where(eligible.any(0), (1 - counts.sum(0) / counts.sum()) / self.temperature, -np.inf)
        wanted = _draw(rng, np.exp(logits - logits.max()))
        return _draw(rng, eligible[:, wanted]), wanted

    def place(self, rng: Generator, labels: Pixels, wanted: int, draw: Callable[[], View]) -> View:
        for _ in range(10):
            view = draw()
            if np.count_nonzero(view.labels(labels) == wanted) > self.min_pixels * self.min_crop_ratio:
                return view
        return draw()


@dataclass(frozen=True)
class BalancedSampling:
    """Any class with equal chance, then any of its pixels in the data set, then a crop around that pixel.

    It has no threshold to fit to the images' size.
    """

    def choose(self, rng: Generator, counts: Counts) -> tuple[int, int]:
        wanted = _draw(rng, counts.any(0))
        return _draw(rng, counts[:, wanted]), wanted

    def place(self, rng: Generator, labels: Pixels, wanted: int, draw: Callable[[], View]) -> View:
        pixels = np.flatnonzero(labels == wanted)
        if not len(pixels):  # the class was lost in shrinking
            return draw()
        row, column = divmod(int(rng.choice(pixels)), labels.shape[1])
        return draw().around(rng, row / labels.shape[0], column / labels.shape[1])


def _draw(rng: Generator, weights: ArrayLike) -> int:
    weights = np.asarray(weights)
    return int(rng.choice(weights.size, p=weights / weights.sum()))
