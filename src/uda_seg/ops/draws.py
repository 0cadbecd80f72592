"""Random numbers that depend on where they are used, never on what was drawn before."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def generator(purpose: str, *position: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *position])


@dataclass(frozen=True)
class Draws:
    """The random numbers of one step, for the slots of the global batch that one rank holds."""

    seed: int
    step: int
    slots: range
    device: torch.device

    def per_batch(self, purpose: str) -> np.random.Generator:
        """A generator that is the same on all ranks."""
        return generator(purpose, self.seed, self.step)

    def per_image(self, purpose: str, *shape: int) -> Tensor:
        """Uniform numbers in [0, 1) of shape (N, *shape), on the device."""
        # The 1 keeps slot 0 apart from the batch's generator: NumPy ignores a seed's trailing zeros.
        rows = [generator(purpose, self.seed, self.step, slot, 1).random(shape, np.float32) for slot in self.slots]
        values = torch.from_numpy(np.stack(rows))
        return values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values
