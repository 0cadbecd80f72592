"""Small parts that any method holds: Fourier styling, masking, and the pictures of its last step."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uda_seg.data.batch import TargetBatch
from uda_seg.errors import require_choice, require_count, require_range
from uda_seg.ops.draws import Draws
from uda_seg.ops.fourier import WINDOWS, fourier_transfer
from uda_seg.ops.masks import patch_mask
from uda_seg.ops.schedules import Constant, Schedule
from uda_seg.self_training.statistics import accumulate


@dataclass(frozen=True)
class FourierStyle:
    """Gives source images the target's low-frequency amplitudes (FDA). It is false if β is always 0."""

    beta: Schedule
    window: str

    def __post_init__(self) -> None:
        require_choice("method.window", self.window, WINDOWS)

    def __bool__(self) -> bool:
        return self.beta != Constant(0)

    def __call__(self, images: Tensor, target: TargetBatch, beta: float) -> Tensor:
        style = target.images if target.style is None else target.style
        return fourier_transfer(images, style, beta, self.window)


@dataclass(frozen=True)
class PatchMasking:
    """Hides a `share` of an image's patches (MIC). It is false if that is none."""

    share: float
    patch: int

    def __post_init__(self) -> None:
        require_range("method.masking", self.share, 0, 1)
        require_count("method.mask_patch", self.patch)

    def __bool__(self) -> bool:
        return self.share > 0

    def __call__(self, images: Tensor, fill: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[2:]
        grid = draws.per_image("holes", *(max(1, round(side / self.patch)) for side in (height, width)))
        return torch.where(patch_mask(grid, self.share, (height, width)), fill, images)


class ColourMatching(nn.Module):
    """Gives a `share` of the source crops the target's mean and contrast in each channel.

    Both are running means over the domains' crops, so that no single crop's content is taken for its style.
    """

    sums: Tensor

    def __init__(self, share: float) -> None:
        super().__init__()
        require_range("method.match_colours", share, 0, 1)
        self.share = share
        self.register_buffer("sums", torch.zeros(2, 3, 3))  # by domain: crops, means and deviations, by channel

    def forward(self, images: Tensor, target: TargetBatch, draws: Draws) -> Tensor:
        totals = []
        for crops in (images, target.images.float()):
            deviation, mean = torch.std_mean(crops, (2, 3))
            totals.append(torch.stack([torch.ones_like(mean), mean, deviation]).sum(1))
        sums = accumulate(self.sums, torch.stack(totals))
        (mean, deviation), (new_mean, new_deviation) = (sums[:, 1:] / sums[:, :1])[..., None, None]
        matched = ((images - mean) * (new_deviation / deviation.clamp(min=1)) + new_mean).clamp_(0, 255)
        return torch.where(draws.per_image("colours", 1, 1, 1) < self.share, matched, images)


class Panels(dict[str, tuple[Tensor, Tensor]]):
    """The first image of each pass, with its labels, for callbacks to draw."""

    def show(self, name: str, images: Tensor, labels: Tensor) -> None:
        self[name] = images[0], labels[0]
