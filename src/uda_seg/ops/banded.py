"""Resizing as a product with a matrix. That is nearly all zeros, so only the blocks along its diagonal are kept."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 24  # new rows or columns at a time, which keeps a product in the CPU's cache


class AxisResize(NamedTuple):
    """Each block has the span of old positions that it reads, and its weights (new, old)."""

    blocks: list[tuple[slice, Tensor]]

    def of_rows(self, maps: Tensor) -> Iterator[Tensor]:
        """The resized maps (..., H, W), a band of rows at a time. Only that band is ever in floats."""
        return (weights @ maps[..., span, :].float() for span, weights in self.blocks)

    def of_columns(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[..., span] @ weights.T for span, weights in self.blocks], dim=-1)


@lru_cache(maxsize=32)
def antialiasing(old: int, new: int, mode: str) -> AxisResize:
    """Pillow's `bicubic` or `bilinear`, whose filter widens as much as the image shrinks."""
    centres = (torch.arange(new, dtype=torch.float64) + 0.5) * (old / new) - 0.5
    widening = max(1, old / new)
    return _filtered(centres, old, mode, widening, min(BLOCK, math.ceil(2 * BLOCK / widening)))


def interpolating(old: int, new: int, align_corners: bool, block: int = BLOCK) -> AxisResize:
    """torch's `bilinear`."""
    return _filtered(linear_positions(old, new, align_corners, torch.device("cpu")), old, "bilinear", 1, block)


def linear_positions(old: int, new: int, align_corners: bool, device: torch.device) -> Tensor:
    """Where each new position of a linear resize lies among the old ones."""
    steps = torch.arange(new, device=device)
    positions = steps * ((old - 1) / max(new - 1, 1)) if align_corners else (steps + 0.5) * (old / new) - 0.5
    return positions.clamp(0, old - 1)


def _filtered(positions: Tensor, old: int, mode: str, widening: float, block: int) -> AxisResize:
    kernel, radius = (_cubic, 2 * widening) if mode == "bicubic" else (_triangle, widening)
    blocks = []
    for centres in positions.split(block):
        span = slice(max(0, math.floor(centres[0] - radius) + 1), min(old, math.ceil(centres[-1] + radius)))
        weights = kernel((torch.arange(span.start, span.stop) - centres[:, None]).abs() / widening)
        blocks.append((span, (weights / weights.sum(1, keepdim=True)).float()))
    return AxisResize(blocks)


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys' kernel, with a = −0.5."""
    near = 1.5 * distance**3 - 2.5 * distance**2 + 1
    far = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return torch.where(distance < 1, near, far * (distance < 2))
