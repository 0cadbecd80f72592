"""Two small drawn domains of streets, for the demo and the notebooks: a clean simulator, and a camera at dusk."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from uda_seg.data.classes import Pixels, palette
from uda_seg.data.formats.masks import write_mask
from uda_seg.ops.draws import generator

CLASSES = ("sky", "building", "vegetation", "road", "sidewalk", "car")
SKY, BUILDING, VEGETATION, ROAD, SIDEWALK, CAR = range(len(CLASSES))
HEIGHT, WIDTH = 96, 128


def draw_streets(folder: str | Path, count: int = 100) -> None:
    """Writes `sim/rgb` with `sim/masks`, `real/rgb`, and a quarter as many in `real/val` with `real/val_masks`."""
    parts = [("sim/rgb", "sim/masks", count), ("real/rgb", None, count), ("real/val", "real/val_masks", count // 4)]
    for images, masks, number in parts:
        Path(folder, images).mkdir(parents=True, exist_ok=True)
        for index in range(number):
            rng = generator(images, index)
            picture, labels = _Street(rng).draw()
            picture = picture if images.startswith("sim") else _at_dusk(picture, rng)
            picture.save(Path(folder, images, f"{index:04d}.png"))
            if masks:
                write_mask(Path(folder, masks, f"{index:04d}.png"), labels, palette(CLASSES))


class _Street:
    """Paints each shape into the picture and into its mask."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        self.picture, self.mask = Image.new("RGB", (WIDTH, HEIGHT)), Image.new("L", (WIDTH, HEIGHT))
        self.horizon, self.centre = rng.uniform(42, 56), rng.uniform(45, 83)

    def draw(self) -> tuple[Image.Image, Pixels]:
        rng, horizon, centre = self.rng, self.horizon, self.centre
        self._paint("rectangle", (0, 0, WIDTH, horizon), SKY, (135, 185, 240))
        self._paint("rectangle", (0, horizon, WIDTH, HEIGHT), SIDEWALK, (190, 180, 165))
        half = rng.uniform(45, 75)
        road = (centre - 8, horizon, centre + 8, horizon, centre + half, HEIGHT, centre - half, HEIGHT)
        self._paint("polygon", road, ROAD, (90, 90, 95))
        for top in np.arange(horizon + 4, HEIGHT, 11):
            self._paint("rectangle", (centre - 1, top, centre, top + 5), ROAD, (235, 235, 225))
        for left in rng.uniform(-15, WIDTH, rng.integers(3, 6)):
            self._building(left)
        for x, radius in rng.uniform((0, 7), (WIDTH, 14), (rng.integers(1, 4), 2)):
            self._paint(
                "ellipse", (x - radius, horizon - 2 * radius, x + radius, horizon + 3), VEGETATION, (60, 140, 60)
            )
        for nearness in np.sort(rng.uniform(0.25, 0.95, rng.integers(1, 4))):
            self._car(centre + nearness * half * rng.uniform(-0.7, 0.7), nearness)
        return self.picture, np.array(self.mask)

    def _building(self, left: float) -> None:
        width, top = self.rng.uniform(16, 34), self.horizon - self.rng.uniform(18, 42)
        self._paint("rectangle", (left, top, left + width, self.horizon), BUILDING, (175, 130, 110))
        for x in np.arange(left + 3, left + width - 4, 7):
            for y in np.arange(top + 3, self.horizon - 5, 8):
                self._paint("rectangle", (x, y, x + 2, y + 3), BUILDING, (60, 70, 100))

    def _car(self, x: float, nearness: float) -> None:
        y, size = self.horizon + nearness * (HEIGHT - self.horizon), 5 + 11 * nearness
        colour = self.rng.permutation([210, 60, int(self.rng.integers(40, 200))]).tolist()
        self._paint("rounded_rectangle", (x - size, y - 1.3 * size, x + size, y), CAR, colour)
        self._paint("rectangle", (x - 0.7 * size, y - 1.1 * size, x + 0.7 * size, y - 0.7 * size), CAR, (35, 45, 60))

    def _paint(self, shape: str, points: tuple[float, ...], label: int, colour: tuple[int, ...]) -> None:
        varied = tuple(np.clip(colour + self.rng.normal(0, 9, 3), 0, 255).astype(int).tolist())
        options = {"radius": 3} if shape == "rounded_rectangle" else {}
        for canvas, fill in ((self.picture, varied), (self.mask, label)):
            getattr(ImageDraw.Draw(canvas), shape)([round(value) for value in points], fill=fill, **options)


def _at_dusk(picture: Image.Image, rng: Generator) -> Image.Image:
    """Dim and warm, with a soft lens and a noisy sensor."""
    light = rng.uniform(0.4, 0.75) * np.array([1.15, 0.85, 0.7])
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.6))) * light + (14, 6, 16)
    return Image.fromarray(np.clip(pixels + rng.normal(0, 5, pixels.shape), 0, 255).astype(np.uint8))
