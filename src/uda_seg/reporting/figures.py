"""The papers' kinds of figure. Each function returns a matplotlib Figure."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from uda_seg.analysis.confusable import Separation
from uda_seg.ops.fourier import fourier_transfer, window_radii
from uda_seg.reporting.sheets import as_pixels

MOST_POINTS = 1500


def plain(text: str) -> str:
    """Keeps matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def beta_figure(
    source: Tensor, target: Tensor, betas: Sequence[float] = (0.01, 0.05, 0.09), window: str = "square"
) -> Figure:
    """One image (3, H, W) restyled at each β, above its spectrum with the swapped window drawn on it."""
    height, width = source.shape[1:]
    pictures = {
        "source": (source, 0.0),
        **{f"β = {b:g}": (fourier_transfer(source, target, b, window), b) for b in betas},
    }
    pictures["target"] = target, 0.0
    figure = Figure((2.6 * len(pictures), 5.2 * height / width + 0.5), layout="constrained")
    for (above, below), (title, (image, beta)) in zip(
        figure.subplots(2, len(pictures)).T, pictures.items(), strict=True
    ):
        above.imshow(as_pixels(image))
        above.set_title(title)
        spectrum = torch.fft.fft2(image.float().cpu())
        below.imshow(torch.fft.fftshift(spectrum.abs().mean(0)).log1p(), cmap="gray")
        if beta:
            rows, columns = window_radii(height, width, beta, window)
            corner = width // 2 - columns - 0.5, height // 2 - rows - 0.5
            below.add_patch(Rectangle(corner, 2 * columns + 1, 2 * rows + 1, fill=False, color="red"))
        above.set_axis_off()
        below.set_axis_off()
    return figure


def confusion_figure(confusion: Tensor, classes: Sequence[str]) -> Figure:
    """Each row's percentage of pixels by predicted class."""
    figure = _matrix(100 * confusion / confusion.sum(1, keepdim=True).clamp(min=1), classes, "% of the true class")
    figure.axes[0].set(xlabel="predicted", ylabel="true")
    return figure


def prior_figure(table: Tensor, classes: Sequence[str]) -> Figure:
    """The cosine similarity between the class vectors (C, D) of a prior."""
    unit = torch.nn.functional.normalize(table.float())
    return _matrix(100 * unit @ unit.T, classes, "cosine similarity × 100")


def _matrix(values: Tensor, classes: Sequence[str], unit: str) -> Figure:
    side = min(3 + 0.35 * len(classes), 30)
    figure = Figure((side + 1, side), layout="constrained")
    axes, names = figure.subplots(), [plain(name) for name in classes]
    figure.colorbar(axes.imshow(values.cpu(), cmap="Blues", vmin=0, vmax=100), label=unit, shrink=0.8)
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    for row, column in (values >= 0.5).nonzero().tolist() if len(names) <= 30 else []:
        value = values[row, column].item()
        axes.text(
            column,
            row,
            f"{value:.0f}",
            ha="center",
            va="center",
            size=8,
            color="white" if value > 60 else "black",
        )
    return figure


def overlap_figure(pairs: Mapping[tuple[str, str], Mapping[str, Separation | None]]) -> Figure:
    """Each pair of classes on each domain, in the plane that parts them best."""
    columns = max(map(len, pairs.values()))
    figure = Figure((4.5 * columns, 3.4 * len(pairs)), layout="constrained")
    for row, (names, domains) in zip(figure.subplots(len(pairs), columns, squeeze=False), pairs.items(), strict=True):
        for axes, (domain, found) in zip(row, domains.items(), strict=True):
            axes.set(
                xticks=[],
                yticks=[],
                title=f"{domain}: " + (f"overlap {found.overlap:.2f}" if found else "too few pixels"),
            )
            if found:
                clouds = [
                    axes.scatter(*points[:: len(points) // MOST_POINTS + 1].T, s=6, alpha=0.4, lw=0)
                    for points in found.points
                ]
                axes.legend(clouds, [plain(name) for name in names], markerscale=3)
                axes.set_xlabel("Fisher's discriminant")
    return figure
