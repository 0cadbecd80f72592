"""A refiner, a loss and a method as a user's package has them: on public names only."""

import os

import torch
from torch import nn

import uda_seg


class Flatten(nn.Module):
    """Divides each class's probability by its running mean over all ranks."""

    def __init__(self, classes, power: float = 1.0):
        super().__init__()
        self.power = power
        self.register_buffer("mass", torch.ones(len(classes)))

    def forward(self, probabilities, seen):
        self.mass += uda_seg.all_reduce((probabilities * seen.valid[:, None]).sum((0, 2, 3)))
        return nn.functional.normalize(probabilities / self.mass[:, None, None] ** self.power, p=1)


class Sometimes(nn.Module):
    """A loss with weights of its own, which returns None for a piece without one very bright image."""

    def __init__(self, channels):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, seen):
        brightness = seen.images.float().mean((1, 2, 3))
        chosen = brightness.long() % 4 == 0
        if seen.name != "source" or not chosen.any():
            return None
        return ((seen.features * self.scale).square().mean((1, 2, 3)) * chosen).mean()


class PseudoLabelling(uda_seg.Method):
    self_trains = True

    def __init__(self, model, weight: float = 1.0, **parts):
        super().__init__(model, **parts)
        self.weight = weight

    def passes(self, batch):
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))
        for seen in self.student("target", batch.target.images, self.pseudo_labels(batch.target)):
            yield {name: self.weight * loss for name, loss in self.supervised(seen).items()}


class Stop(nn.Module):
    """Sends the first rank's process the signal STOP_SIGNAL in its source pass number STOP_AT."""

    calls = 0

    def forward(self, seen):
        self.calls += seen.name == "source"
        is_due = seen.name == "source" and self.calls == int(os.environ.get("STOP_AT", 0))
        if is_due and os.environ.get("LOCAL_RANK", "0") == "0":
            os.kill(os.getpid(), int(os.environ["STOP_SIGNAL"]))
