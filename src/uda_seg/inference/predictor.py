"""The one path from an image to its mask: what is scored, predicted and exported."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg.data.formats.images import Size, working_size
from uda_seg.errors import UserError, require_count
from uda_seg.hardware import PRECISIONS, choose_precision, default_device
from uda_seg.inference.folding import fold_batch_norms
from uda_seg.inference.tiles import spans
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.resize import upsampled_argmax, upsampled_confidence
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing

Checkpoints = str | Path | Sequence[str | Path]
Tile = bool | int


class Prediction(NamedTuple):
    labels: Tensor  # uint8 (N, H, W)
    confidence: Tensor | None  # the probability of that label


class Member(nn.Module):
    """One Segmenter with its framing."""

    def __init__(self, model: Segmenter, framing: Framing) -> None:
        super().__init__()
        self.model, self.framing = model, framing

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits or probabilities, whichever the framing enlarges, from pixels at the working size."""
        logits: Tensor = self.model(pixels).logits
        return logits if self.framing.upsample == "logits" else logits.softmax(1)

    def fit(self, images: Tensor, whole: Size | None = None) -> Tensor:
        """Images at the working size. Tiles are scaled as the image of size `whole` would be."""
        height, width = images.shape[2:]
        whole = whole or (height, width)
        working = working_size(whole, self.framing.size)
        size = max(1, height * working[0] // whole[0]), max(1, width * working[1] // whole[1])
        if size == (height, width):
            return images
        return F.interpolate(images.contiguous().float(), size, mode=self.framing.resample, antialias=True).clamp_(
            0, 255
        )

    def probabilities(self, scores: Tensor, size: Sequence[int]) -> Tensor:
        resized = self.model.resize(scores, size)
        return resized.softmax(1) if self.framing.upsample == "logits" else resized


class Predictor(nn.Module):
    """A trained model, or an ensemble that averages the softmax of several. Images are uint8 RGB (N, 3, H, W)."""

    def __init__(self, members: Sequence[tuple[Segmenter, Framing]]) -> None:
        super().__init__()
        self.members = [Member(*member) for member in members]
        self.registered = nn.ModuleList(self.members)
        self.classes = self.members[0].model.classes
        if any(member.model.classes != self.classes for member in self.members):
            raise UserError("These checkpoints differ in their classes. An ensemble needs the same ones, in order.")

    @property
    def device(self) -> torch.device:
        return self.members[0].model.mean.device

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images)

    def predict(self, images: Tensor, tile: Tile = True) -> Tensor:
        """Class indices (N, H, W), on the images' device.

        `tile` is the side of the tiles at the working size, true for the checkpoint's own, or false for none.
        """
        return self.segment(images, tile).labels.to(images.device, torch.long)

    @torch.no_grad()
    def segment(self, images: Tensor, tile: Tile = True, confidence: bool = False) -> Prediction:
        """As `predict`, but in uint8 on the model's device, and with each pixel's confidence on request."""
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] != 3:
            raise UserError(
                f"Images must be uint8 RGB (N, 3, H, W), and these are {images.dtype} {tuple(images.shape)}."
            )
        images, (count, _, height, width) = images.to(self.device), images.shape
        labels = images.new_empty(count, height, width)
        sure = torch.empty_like(labels, dtype=torch.float32) if confidence else None
        align_corners = self.members[0].model.align_corners
        for (rows, own_rows, inner_rows), (columns, own_columns, inner_columns) in self._tiles((height, width), tile):
            part, own, inner = (
                images[..., rows, columns],
                (..., own_rows, own_columns),
                (..., inner_rows, inner_columns),
            )
            scores, are_logits = self._scores(part, (height, width))
            labels[own] = upsampled_argmax(scores, part.shape[2:], align_corners)[inner]
            if sure is not None:
                sure[own] = upsampled_confidence(scores, part.shape[2:], align_corners, are_logits)[inner]
        return Prediction(labels, sure)

    @torch.no_grad()
    def probabilities(self, images: Tensor, size: Sequence[int]) -> Tensor:
        """The mean softmax (N, C, *size) of whole images."""
        images = images.to(self.device)
        total = sum(member.probabilities(member(member.fit(images)), size) for member in self.members)
        return torch.as_tensor(total) / len(self.members)

    def _scores(self, images: Tensor, whole: Size) -> tuple[Tensor, bool]:
        """What is enlarged to give the labels, and whether that is logits."""
        first = self.members[0]
        pixels = first.fit(images, whole)
        scores = first(pixels)
        if len(self.members) == 1:
            return scores, first.framing.upsample == "logits"
        grid = pixels.shape[2:] if first.framing.upsample == "logits" else scores.shape[2:]
        total = first.probabilities(scores, grid)
        for member in self.members[1:]:
            total += member.probabilities(
                member(pixels if member.framing == first.framing else member.fit(images, whole)), grid
            )
        return total / len(self.members), False

    def _tiles(self, size: Size, tile: Tile) -> Iterator[tuple[tuple[slice, slice, slice], ...]]:
        framing = self.members[0].framing
        if not isinstance(tile, bool):
            require_count("tile", tile, 32)
        working = working_size(size, framing.size)
        side = framing.tile if tile is True else tile or max(working)
        return itertools.product(
            *(spans(native, max(2, side * native // scaled)) for native, scaled in zip(size, working, strict=True))
        )


def load(checkpoints: Checkpoints, device: str | torch.device | None = None, precision: str | int = 32) -> Predictor:
    """The Predictor of a checkpoint or run folder, or the ensemble of several, on the GPU if there is one.

    `precision="auto"` is faster where the hardware has mixed precision, and moves a few boundary pixels.
    """
    paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    if not paths:
        raise UserError("No checkpoint is given. Pass checkpoint=FILE, or a run's folder.")
    place = torch.device(device or default_device())
    members = [checkpoint.restore(checkpoint.read(path)) for path in paths]
    for model, _ in members:
        fold_batch_norms(model)
        model.autocast = PRECISIONS[choose_precision(place, precision)]
    return Predictor(members).requires_grad_(False).eval().to(place)
