"""The means of logged values, over the steps between two rows and over the ranks."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from uda_seg import distributed


class RunningMeans:
    """Adding a value runs nothing on the device. Ranks need not add the same names."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.values: dict[str, list[Tensor | float]] = defaultdict(list)

    def add(self, name: str, value: Tensor | float) -> None:
        """A vector holds one value per class."""
        self.values[name].append(value.detach() if isinstance(value, Tensor) else value)

    def compute(self) -> dict[str, float]:
        """It waits for the device, and all ranks must call it."""
        own = {name: (_sum(values), len(values)) for name, values in self.values.items()}
        of_ranks = distributed.all_gather(own)
        means: dict[str, float] = {}
        for name in dict.fromkeys(name for each in of_ranks for name in each):
            sums, counts = zip(*(each[name] for each in of_ranks if name in each), strict=True)
            mean = torch.tensor(sums, dtype=torch.float64).sum(0) / sum(counts)
            names = [f"{name}/{each}" for each in self.classes] if mean.ndim else [name]
            means |= dict(zip(names, mean.reshape(-1).tolist(), strict=True))
        return means

    def reset(self) -> None:
        self.values.clear()


def _sum(values: list[Tensor | float]) -> float | list[float]:
    total: float | list[float] = torch.stack([torch.as_tensor(each) for each in values]).float().sum(0).tolist()
    return total
