"""Resizing and warping of score maps and label maps."""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.ops.banded import antialiasing, linear_positions

LOG2_E = math.log2(math.e)
BAND_ELEMENTS = 2**20  # as many enlarged scores as fit a CPU's cache


def bilinear(maps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=align_corners)


def antialiased(images: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """Float pixels, resized as Pillow does it. On a CPU, products with matrices take far less time and memory."""
    if not images.is_cpu:
        return F.interpolate(images.float(), tuple(size), mode=mode, antialias=True).clamp_(0, 255)
    channels, height, width = images.shape[1:]
    rows, columns = antialiasing(height, size[0], mode), antialiasing(width, size[1], mode)
    resized = []
    for interleaved in images.permute(0, 2, 3, 1).flatten(2):  # as a decoded image lies in memory
        bands = [band.view(-1, width, channels).permute(2, 0, 1) for band in rows.of_rows(interleaved)]
        resized.append(columns.of_columns(torch.cat(bands, dim=1).flatten(0, 1)).view(channels, *size))
    return torch.stack(resized).clamp_(0, 255)


def nearest(labels: Tensor, size: Sequence[int]) -> Tensor:
    """The value at each cell's centre, of uint8 or bool maps (N, H, W)."""
    resized = F.interpolate(labels[:, None].to(torch.uint8), tuple(size), mode="nearest-exact")
    return resized[:, 0].to(labels.dtype)


def warp(
    maps: Tensor, theta: Tensor, size: Sequence[int], mode: str = "bilinear", align_corners: bool = False
) -> Tensor:
    """A view of `maps` (N, C, h, w). `theta` (N, 2, 3) takes its coordinates, from −1 to 1, to theirs."""
    grid = F.affine_grid(theta, [len(maps), 1, *size], align_corners=align_corners)
    return F.grid_sample(maps.float(), grid, mode, "border", align_corners)


def shrunk_one_hot(labels: Tensor, classes: int, size: Sequence[int], align_corners: bool) -> Tensor:
    """(N, C, h, w): the bilinear shrinking of one-hot labels (N, H, W), from the four pixels that each cell reads."""
    rows, row_shares = _taps(labels.shape[1], size[0], align_corners, labels.device)
    columns, column_shares = _taps(labels.shape[2], size[1], align_corners, labels.device)
    corners = labels[:, rows[:, None, :, None], columns[None, :, None, :]].flatten(1, 2)
    shares = (row_shares[:, None, :, None] * column_shares[None, :, None, :]).flatten(0, 1)
    indices = torch.arange(classes, device=labels.device).view(-1, 1, 1, 1)
    return ((corners[:, None] == indices) * shares).sum(2)


def upsampled_argmax(scores: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """The uint8 arg-max (N, H, W) of bilinearly resized scores, in bounded memory.

    A class that wins at both ends of a line wins all along it. So after the width is resized, scores are
    interpolated only below pixels whose winner differs from that of the next row.
    """
    labels = scores.new_empty(len(scores), *size, dtype=torch.uint8)
    for band, wide, (above, below), share in _bands(scores, size, align_corners, 16 * BAND_ELEMENTS):
        if not scores.is_cpu:  # finding those pixels would make the host wait for a GPU
            labels[:, band] = wide[:, above].lerp_(wide[:, below], share[:, None, None]).max(-1).indices
            continue
        for image, rows in enumerate(wide):
            labels[image, band] = _argmax_between_rows(rows, above, share)
    return labels


def _argmax_between_rows(scores: Tensor, above: Tensor, share: Tensor) -> Tensor:
    """Of scores (h, W, C), for new rows that each lie a `share` of the way from the row `above` to the next."""
    width, pixels = scores.shape[1], scores.flatten(0, 1)
    winners = scores.max(-1).indices.to(torch.uint8)
    labels = winners.index_select(0, above)
    source, column = (winners[:-1] != winners[1:]).nonzero().T.contiguous()
    # Each of these pixels has a run of new rows below it.
    first, end = torch.searchsorted(above, source), torch.searchsorted(above, source, right=True)
    run = torch.repeat_interleave(end - first)
    row = torch.arange(len(run), device=scores.device) + (end - (end - first).cumsum(0)).index_select(0, run)
    origin = (source * width + column).index_select(0, run)
    between = pixels.index_select(0, origin)
    between.lerp_(pixels.index_select(0, origin + width), share.index_select(0, row)[:, None])
    place = row * width + column.index_select(0, run)
    return labels.flatten().scatter_(0, place, between.max(-1).indices.to(torch.uint8)).view(-1, width)


def upsampled_confidence(scores: Tensor, size: Sequence[int], align_corners: bool, are_logits: bool) -> Tensor:
    """The largest probability (N, H, W) of bilinearly resized scores, in bounded memory."""
    confidence = scores.new_empty(len(scores), *size)
    for band, wide, (above, below), share in _bands(scores, size, align_corners, BAND_ELEMENTS):
        for image, planes in enumerate(wide.mT.contiguous()):
            full = planes.index_select(0, above).lerp_(planes.index_select(0, below), share[:, None, None])
            top = full.amax(1, keepdim=True)
            # exp2 is vectorised on every CPU, and exp only on some.
            confidence[image, band] = 1 / full.sub_(top).mul_(LOG2_E).exp2_().sum(1) if are_logits else top[:, 0]
    return confidence


def _bands(
    scores: Tensor, size: Sequence[int], align_corners: bool, most: int
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Per band of output rows: the rows (N, h, W, C) that it reads, each row's two sources, and the lower's share."""
    (count, classes, rows, _), (height, width) = scores.shape, size
    scores = scores.contiguous(memory_format=torch.channels_last)
    taps, shares = _taps(rows, height, align_corners, scores.device)
    step = max(1, (most if scores.is_cpu else 2**27) // (count * classes * width))
    scale = rows / height
    for top in range(0, height, step):
        band = slice(top, top + step)
        first, last = max(0, int(top * scale) - 2), min(rows, int((top + step) * scale) + 3)
        wide = bilinear(scores[:, :, first:last], (last - first, width), align_corners)
        yield band, wide.permute(0, 2, 3, 1).contiguous(), taps[:, band] - first, shares[1, band]


def _taps(old: int, new: int, align_corners: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """The two old positions (2, new) that each new position of a linear resize reads, and their shares."""
    position = linear_positions(old, new, align_corners, device)
    before, share = position.long(), position.frac()
    return torch.stack([before, (before + 1).clamp(max=old - 1)]), torch.stack([1 - share, share])
