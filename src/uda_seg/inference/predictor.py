"""The one path from an image to its mask: what is scored, predicted and exported."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, overload

import torch
from torch import Tensor, nn

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import Size, WorkingSize, checked_size, working_size
from uda_seg.data.formats.intensity import Bands, Intensity
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError, require_count, require_range
from uda_seg.hardware import PRECISIONS, choose_device, choose_precision
from uda_seg.inference.folding import fold_batch_norms
from uda_seg.inference.inputs import Picture, pixels_of
from uda_seg.inference.tiles import Span, spans
from uda_seg.keys import Paths, SizeKey
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.resize import antialiased, upsampled_argmax, upsampled_confidence
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing

Tile = bool | int
WINDOW = 2  # the largest tile at a stated size, in long sides of what the run's network saw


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

    def fit(self, images: Tensor, whole: Size | None = None, scale: float = 1) -> Tensor:
        """Images at `scale` times the working size. Tiles are scaled as the image of size `whole` would be."""
        size = images.shape[2], images.shape[3]
        whole = whole or size
        working = working_size(whole, self.framing.size)
        fitted = [max(1, round(scale * (size[axis] * working[axis] // whole[axis]))) for axis in (0, 1)]
        return images if tuple(fitted) == size else antialiased(images, fitted, self.framing.resample)

    def probabilities(self, scores: Tensor, size: Sequence[int]) -> Tensor:
        resized = self.model.resize(scores, size)
        return resized.softmax(1) if self.framing.upsample == "logits" else resized


class Predictor(nn.Module):
    """A trained model, or an ensemble that averages the softmax of several.

    Test-time augmentation averages it also over `scales` of the working size and, with `flip`, their mirror images.
    """

    def __init__(
        self, members: Sequence[tuple[Segmenter, Framing]], flip: bool = False, scales: Sequence[float] = (1,)
    ) -> None:
        super().__init__()
        self.members = [Member(*member) for member in members]
        self.registered = nn.ModuleList(self.members)
        self.classes = self.members[0].model.classes
        if any(member.model.classes != self.classes for member in self.members):
            raise UserError("These checkpoints differ in their classes. An ensemble needs the same ones, in order.")
        if not scales:
            raise UserError("scales is empty. List factors of the working size, as in scales=[0.75,1,1.5].")
        for scale in scales:
            require_range("scales", scale, 0.1, 4)
        self.flip, self.scales = flip, sorted(scales, reverse=True)

    @property
    def device(self) -> torch.device:
        return self.members[0].model.mean.device

    @property
    def framing(self) -> Framing:
        """The first member's, by which files are read and cut into tiles."""
        return self.members[0].framing

    @property
    def passes(self) -> int:
        """How often a network runs for each tile."""
        return len(self.members) * len(self.scales) * (2 if self.flip else 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images)

    @overload
    def predict(self, images: Tensor, tile: Tile = True) -> Tensor: ...

    @overload
    def predict(self, images: Picture, tile: Tile = True) -> Pixels: ...

    def predict(self, images: Tensor | Picture, tile: Tile = True) -> Tensor | Pixels:
        """Class indices: an array (H, W) for a path, a PIL image or an RGB array (H, W, 3).

        A uint8 tensor (N, 3, H, W) gives a tensor (N, H, W) on its device. `tile` is the side of the sliding
        window at the working size, true for the checkpoint's own, or false for none.
        """
        if isinstance(images, Tensor):
            return self.segment(images, tile).labels.to(images.device, torch.long)
        batch = as_batch(pixels_of(images, self.framing))
        return self.segment(batch, tile).labels[0].cpu().numpy()

    @torch.no_grad()
    def segment(self, images: Tensor, tile: Tile = True, confidence: bool = False) -> Prediction:
        """As `predict`, but in uint8 on the model's device, and with each pixel's confidence on request."""
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] != 3:
            raise UserError(
                f"Images must be uint8 RGB (N, 3, H, W), and these are {images.dtype} {tuple(images.shape)}."
            )
        images = images.to(self.device)
        size = images.shape[2], images.shape[3]
        tiles = list(self._tiles(size, tile))
        if len(tiles) == 1:
            return self._segment_tile(images, size, confidence)
        labels = images.new_empty(len(images), *size)
        sure = torch.empty_like(labels, dtype=torch.float32) if confidence else None
        for rows, columns in tiles:
            found = self._segment_tile(images[..., rows.seen, columns.seen], size, confidence)
            for whole, part in zip((labels, sure), found, strict=True):
                if whole is not None and part is not None:
                    whole[..., rows.decided, columns.decided] = part[..., rows.inner, columns.inner]
        return Prediction(labels, sure)

    @torch.no_grad()
    def probabilities(self, images: Tensor, size: Sequence[int]) -> Tensor:
        """The mean softmax (N, C, *size) of whole images."""
        total = sum(member.probabilities(scores, size) for member, scores, _ in self._passes(images.to(self.device)))
        return torch.as_tensor(total) / self.passes

    def _segment_tile(self, images: Tensor, whole: Size, confidence: bool) -> Prediction:
        scores, are_logits = self._scores(images, whole)
        size, align_corners = images.shape[2:], self.members[0].model.align_corners
        labels = upsampled_argmax(scores, size, align_corners)
        return Prediction(labels, upsampled_confidence(scores, size, align_corners, are_logits) if confidence else None)

    def _scores(self, images: Tensor, whole: Size) -> tuple[Tensor, bool]:
        """What is enlarged to give the labels, and whether that is logits."""
        passes = self._passes(images, whole)
        first, scores, fitted = next(passes)
        are_logits = first.framing.upsample == "logits"
        if self.passes == 1:
            return scores, are_logits
        grid = fitted if are_logits else scores.shape[2:]
        total = first.probabilities(scores, grid)
        for member, scores, _ in passes:
            total += member.probabilities(scores, grid)
        return total.div_(self.passes), False

    def _passes(self, images: Tensor, whole: Size | None = None) -> Iterator[tuple[Member, Tensor, torch.Size]]:
        """Each member's scores for each view, the finest first, with the size of the pixels that it saw."""
        for scale in self.scales:
            shared = self.members[0].fit(images, whole, scale)
            for member in self.members:
                pixels = shared if member.framing == self.framing else member.fit(images, whole, scale)
                yield member, member(pixels), pixels.shape[2:]
                if self.flip:
                    yield member, member(pixels.flip(3)).flip(3), pixels.shape[2:]

    def _tiles(self, size: Size, tile: Tile) -> Iterator[tuple[Span, Span]]:
        if not isinstance(tile, bool):
            require_count("tile", tile, 32)
        working = working_size(size, self.framing.size)
        side = self.framing.tile if tile is True else tile or max(working)
        rows, columns = (spans(size[axis], max(2, side * size[axis] // working[axis])) for axis in (0, 1))
        return itertools.product(rows, columns)


def load(
    checkpoints: Paths,
    device: str | torch.device | None = None,
    precision: str | int = 32,
    *,
    size: SizeKey = "auto",
    intensity: Intensity = None,
    bands: Bands = None,
    flip: bool = False,
    scales: Sequence[float] = (1,),
) -> Predictor:
    """The Predictor of a checkpoint or run folder, or the ensemble of several, on the GPU if there is one.

    `precision="auto"` is faster where the hardware has mixed precision, and moves a few boundary pixels.
    `size`, `intensity` and `bands` are as a domain's, and by default those of the run's target.
    `flip` and `scales` are test-time augmentation.
    """
    place = choose_device(device)
    autocast = PRECISIONS[choose_precision(place, precision)]
    members = []
    for path in checkpoint_files(checkpoints):
        model, framing = checkpoint.restore(checkpoint.read(path))
        fold_batch_norms(model)
        model.autocast = autocast
        framing = replace(framing, intensity=intensity or framing.intensity, bands=bands or framing.bands)
        members.append((model, framing if size == "auto" else _resized(framing, checked_size("size", size))))
    for key in ("intensity", "bands"):
        if len({getattr(framing, key) for _, framing in members} - {None}) > 1:
            raise UserError(f"These checkpoints differ in the {key} that they read files with. Choose one with {key}=.")
    return Predictor(members, flip, scales).requires_grad_(False).eval().to(place)


def checkpoint_files(checkpoints: Paths) -> list[Path]:
    paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    if not paths:
        raise UserError("No checkpoint is given. Pass checkpoint=FILE, or a run's folder.")
    return [checkpoint.locate(path) for path in paths]


def _resized(framing: Framing, size: WorkingSize) -> Framing:
    """A stated size is not asked about. A far larger one gets a sliding window near the size that was learned."""
    tile = framing.tile
    if framing.native_sizes:
        longest = max(max(working_size(native, framing.size)) for native in framing.native_sizes)
        tile = min(tile, max(32, WINDOW * longest))
    return replace(framing, size=size, tile=tile, native_sizes=None)
