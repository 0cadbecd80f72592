"""How β moves during a run. A schedule takes the run's progress, from 0 to 1, and the step's generator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import Generator

from uda_seg.errors import UserError, require_range

Schedule = Callable[[float, Generator], float]


@dataclass(frozen=True)
class Constant:
    value: float

    def __post_init__(self) -> None:
        require_range("beta.value", self.value, 0, 1)

    def __call__(self, progress: float, rng: Generator) -> float:
        return self.value


@dataclass(frozen=True)
class Linear:
    start: float
    end: float

    def __post_init__(self) -> None:
        require_range("beta.start", self.start, 0, 1)
        require_range("beta.end", self.end, 0, 1)

    def __call__(self, progress: float, rng: Generator) -> float:
        return (1 - progress) * self.start + progress * self.end


class Cosine(Linear):
    def __call__(self, progress: float, rng: Generator) -> float:
        return super().__call__((1 - math.cos(math.pi * progress)) / 2, rng)


@dataclass(frozen=True)
class Random:
    """A draw for each batch: one of `choices` if there are any, or else uniform from `low` to `high`."""

    low: float = 0.01
    high: float = 0.09
    choices: Sequence[float] | None = None

    def __post_init__(self) -> None:
        require_range("beta.high", self.high, 0, 1)
        require_range("beta.low", self.low, 0, self.high)
        if not isinstance(self.choices, list | tuple | None):
            raise UserError(f"beta.choices={self.choices} is not a list. Write it as beta.choices=[0.01,0.05].")
        for choice in self.choices or ():
            require_range("beta.choices", choice, 0, 1)

    def __call__(self, progress: float, rng: Generator) -> float:
        return float(rng.choice(self.choices) if self.choices else rng.uniform(self.low, self.high))
