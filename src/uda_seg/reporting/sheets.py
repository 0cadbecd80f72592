"""Contact sheets of images and masks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from uda_seg.data.classes import Pixels, palette
from uda_seg.data.listing import Sample, spread
from uda_seg.data.overlays import CLEAR_NOTE, thumbnails
from uda_seg.data.pool import Pool
from uda_seg.data.scored import ScoredImages, as_batch
from uda_seg.files import atomic
from uda_seg.inference.predictor import Predictor
from uda_seg.store.outputs import OutputFolder

Row = Mapping[str, Image.Image]
CELL_WIDTH, LINE, GAP = 280, 22, 4
MOST_IN_LEGEND, MOST_IN_TITLE = 40, 36


def as_pixels(image: Tensor) -> Pixels:
    return image.float().clamp(0, 255).round().to(torch.uint8).permute(1, 2, 0).cpu().numpy()


def sheet(rows: Iterable[Row], classes: Sequence[str] = ()) -> Image.Image:
    """Rows of captioned pictures, above a legend of the classes."""
    small = [{title: ImageOps.contain(cell, (CELL_WIDTH, CELL_WIDTH)) for title, cell in row.items()} for row in rows]
    width = max(2, *map(len, small)) * (CELL_WIDTH + GAP) + GAP
    heights = [max(cell.height for cell in row.values()) + LINE + GAP for row in small]
    per_line, named = width // 140, classes[:MOST_IN_LEGEND]
    legend_lines = math.ceil(len(named) / per_line) + 1 if named else 0
    page = Image.new("RGB", (width, sum(heights) + legend_lines * LINE + 2 * GAP), "white")
    pen, font, top = ImageDraw.Draw(page), ImageFont.truetype(findfont("DejaVu Sans"), 13), 0
    for row, height in zip(small, heights, strict=True):
        for column, (title, cell) in enumerate(row.items()):
            left = GAP + column * (CELL_WIDTH + GAP)
            pen.text((left, top + GAP), title[-MOST_IN_TITLE:], "black", font)
            page.paste(cell, (left, top + LINE))
        top += height
    for index, (name, colour) in enumerate(zip(named, palette(classes).tolist(), strict=False)):
        x, y = GAP + index % per_line * 140, top + GAP + index // per_line * LINE
        pen.rectangle((x, y, x + 14, y + 14), tuple(colour))
        pen.text((x + 19, y), name[:16], "black", font)
    if named:
        pen.text((GAP, page.height - LINE), CLEAR_NOTE, "grey", font)
    return page


def save(picture: Image.Image, path: Path) -> None:
    with atomic(path) as file:
        picture.save(file, "PNG")


def prediction_sheet(
    predictors: Mapping[str, Predictor], images: ScoredImages, count: int = 3, source: Pool | None = None
) -> Image.Image:
    """Each model's masks for a few images, beside the labels if there are any, and after a `source` image."""
    classes = next(iter(predictors.values())).classes
    colours = palette(classes)

    def row(sample: Sample) -> Row:
        pixels = images.domain.read_native(sample)
        masks = {name: each.segment(as_batch(pixels)).labels[0].cpu().numpy() for name, each in predictors.items()}
        if sample.label:
            masks["label"] = images.mapper(images.domain.read_mask(sample))
        pictures = thumbnails(pixels, list(masks.values()), colours)
        return dict(zip([sample.name, *masks], pictures, strict=True))

    rows = [row(sample) for sample in spread(images.samples, count)]
    if source:
        others = (Image.fromarray(source.image(sample)) for sample in spread(source.samples, count))
        rows = [{"the source, with labels": other, **each} for other, each in zip(others, rows, strict=False)]
    return sheet(rows, classes)


def output_sheet(output: Path, classes: Sequence[str], count: int = 3) -> Image.Image:
    """A few of the overlays that `predict` wrote or, without any, of its masks."""
    folder = OutputFolder(output)
    names = [name for name in folder.names("overlays") if name.endswith(".jpg")] or folder.names("masks")
    row = {}
    for name in spread([name for name in names if (output / name).exists()], count):
        with Image.open(output / name) as picture:
            picture.thumbnail((CELL_WIDTH, CELL_WIDTH))
            row[name] = picture.convert("RGB")
    return sheet([row], classes)
