"""Draws a pair with two classes and a thin foreground, a megapixel each: python -m benchmarks.cracks FOLDER

The source is clean concrete with black cracks. The target is stained, grainy and unevenly lit, with faint ones.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 1024


def clouds(rng, cells):
    coarse = Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def cracks(rng):
    mask = Image.new("L", (SIDE, SIDE))
    for _ in range(rng.integers(2, 5)):
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.15, 50).cumsum() + rng.normal(0, 0.5, 50)
        points = rng.uniform(200, SIDE - 200, 2) + 14 * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
        ImageDraw.Draw(mask).line(points.ravel().tolist(), 255, int(rng.integers(4, 9)), "curve")
    return mask


def picture(rng, mask, real):
    depth = np.asarray(mask.filter(ImageFilter.GaussianBlur(1.5 if real else 0.5))) / 255
    if not real:
        return np.dstack([(rng.uniform(150, 200) + 5 * clouds(rng, 16) + 3 * clouds(rng, 256)) * (1 - 0.8 * depth)] * 3)
    surface = rng.uniform(80, 140) + 14 * clouds(rng, 4) + 9 * clouds(rng, 200) - 30 * (clouds(rng, 40) > 1.2)
    return (surface * (1 - rng.uniform(0.3, 0.55) * depth))[..., None] * (1.1, 1, 0.8) + rng.normal(
        0, 6, (SIDE, SIDE, 3)
    )


if __name__ == "__main__":
    root, rng = Path(sys.argv[1]), np.random.default_rng(0)
    for images, masks, count in (
        ("sim/rgb", "sim/masks", 40),
        ("real/rgb", None, 40),
        ("real/val", "real/val_masks", 10),
    ):
        for index in range(count):
            mask = cracks(rng)
            image = Image.fromarray(picture(rng, mask, images.startswith("real")).clip(0, 255).astype(np.uint8))
            for folder, content in ((images, image), (masks, mask)):
                if folder:
                    (root / folder).mkdir(parents=True, exist_ok=True)
                    content.save(root / folder / f"{index:03d}.png", compress_level=1)
