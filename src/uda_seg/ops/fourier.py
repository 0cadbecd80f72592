"""FDA's amplitude swap (Yang and Soatto, CVPR 2020)."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from uda_seg.errors import UserError, require_choice, require_range

WINDOWS = ("square", "rectangle")


def window_radii(height: int, width: int, beta: float, window: str = "square") -> tuple[int, int]:
    """The largest vertical and horizontal frequency that is swapped."""
    require_range("beta", beta, 0, 1)
    require_choice("window", window, WINDOWS)
    rows, columns = (height, width) if window == "rectangle" else (min(height, width),) * 2
    return min(math.floor(beta * rows), height // 2), min(math.floor(beta * columns), width // 2)


def fourier_transfer(source: Tensor, target: Tensor, beta: float, window: str = "square") -> Tensor:
    """Gives `source` the low-frequency amplitudes of `target`, and keeps its phases.

    Both are (…, C, H, W). The swap covers the frequencies |u|, |v| ≤ ⌊β·min(H, W)⌋, or |u| ≤ βH and
    |v| ≤ βW with `window="rectangle"`; β = 0 is the identity. The result is float32 (float64 for such
    input), and is neither clipped nor rounded.

    Only the window is transformed, and the inverse transform of its change is added to the source.
    """
    height, width = source.shape[-2:]
    if source.shape[-3:] != target.shape[-3:]:
        raise UserError(
            f"The source is {tuple(source.shape)} and the target {tuple(target.shape)}. "
            "Resize or crop them to one size before the swap."
        )
    rows, columns = window_radii(height, width, beta, window)
    dtype = torch.promote_types(source.dtype, torch.float32)
    source = source.to(dtype)
    if beta == 0:
        return source
    with torch.autocast(source.device.type, enabled=False):
        spectrum = _low_frequencies(source, rows, columns)
        amplitude = _low_frequencies(target.to(dtype), rows, columns).abs()
        change = torch.polar(amplitude, spectrum.angle()) - spectrum
        return _add_waves(source, change, rows)


def _low_frequencies(images: Tensor, rows: int, columns: int) -> Tensor:
    """The window (…, v, u) with v ≥ 0, transposed so that the second transform runs along memory."""
    height, width = images.shape[-2:]
    if _is_narrow(images, columns):
        analysis, _ = _waves(width, columns, images.dtype)
        half = torch.view_as_complex(_linear(images, analysis).unflatten(-1, (-1, 2)))
    else:
        half = torch.fft.rfft(images)[..., : columns + 1]
    spectrum = torch.fft.fft(half.mT)
    return torch.cat([spectrum[..., : rows + 1], spectrum[..., max(height - rows, rows + 1) :]], dim=-1)


def _add_waves(images: Tensor, window: Tensor, rows: int) -> Tensor:
    (height, width), columns = images.shape[-2:], window.shape[-2] - 1
    gap = window.new_zeros(*window.shape[:-1], height - window.shape[-1])
    half = torch.fft.ifft(torch.cat([window[..., : rows + 1], gap, window[..., rows + 1 :]], dim=-1)).mT
    if not _is_narrow(images, columns):
        return torch.fft.irfft(half, n=width).add_(images)
    _, synthesis = _waves(width, columns, images.dtype)
    return _linear(torch.view_as_real(half.contiguous()).flatten(-2), synthesis).add_(images)


def _is_narrow(images: Tensor, columns: int) -> bool:
    """Whether a product with the few waves that are needed beats an FFT that finds them all."""
    return images.is_cpu and columns < min(128, images.shape[-1] // 2)


def _linear(rows: Tensor, weight: Tensor) -> Tensor:
    """rows · weightᵀ. On AMD's CPUs, oneDNN's product is twice as fast as the default one, but has no gradient."""
    if torch.backends.mkldnn.is_available() and rows.dtype == torch.float32 and not rows.requires_grad:
        return torch.as_tensor(torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, None, "none", [], ""))
    return rows @ weight.T


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _waves(width: int, columns: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The real DFT (2K, W) onto the first K = columns + 1 frequencies, and its inverse (W, 2K)."""
    turns = torch.outer(torch.arange(width), torch.arange(columns + 1)).double() / width
    analysis = torch.stack([(math.tau * turns).cos(), -(math.tau * turns).sin()], dim=-1).flatten(1)
    synthesis = analysis * 2 / width  # each wave stands for its mirror image too, but for the constant one
    synthesis[:, :2] /= 2
    return analysis.T.contiguous().to(dtype), synthesis.to(dtype)
