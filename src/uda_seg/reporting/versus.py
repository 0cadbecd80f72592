"""What `compare` says about two models: a verdict, a table, a page and plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from uda_seg.analysis.bootstrap import LEVEL, Estimate
from uda_seg.analysis.comparing import Comparison, ImageResult, Paired, differing_share
from uda_seg.data.classes import palette
from uda_seg.data.listing import counted
from uda_seg.data.overlays import CLEAR_NOTE
from uda_seg.inference.scoring import summarise
from uda_seg.inference.trained_on import Unseen
from uda_seg.reporting.pages import picture_url, render
from uda_seg.reporting.sheets import sheet
from uda_seg.reporting.tables import interval_text, number_text, table

LEAST_FOR_A_VERDICT = 5


@dataclass(frozen=True)
class Versus:
    found: Comparison
    names: Sequence[str]  # of model A and model B
    images: str  # which they are
    unseen: Unseen

    @property
    def better(self) -> int | None:
        """Which model is, if the images show it."""
        interval = self.found.miou.difference.interval if self.found.miou else None
        if not interval or not self.unseen.are_left_out or len(self.found.images) < LEAST_FOR_A_VERDICT:
            return None
        return 1 if interval[0] > 0 else 0 if interval[1] < 0 else None

    @property
    def verdict(self) -> str:
        images, differing = counted(len(self.found.images), "image"), differing_share(self.found.agreement)
        if not differing:
            return f"A and B give the same masks on {images}."
        if not self.found.miou:
            return f"A and B differ on {differing:.1f}% of the pixels of {images}. Only labels can show which is right."
        value, interval = self.found.miou.difference
        measured = f"B − A is {number_text(value, '+')} mIoU on {images}"
        measured += f" ({LEVEL:.0%} interval {interval_text(interval, '+')})." if interval else "."
        if self.better is not None:
            return f"{'AB'[self.better]} is better: {measured}"
        if not self.unseen.are_left_out:
            return f"{measured} Label other images to compare the models on."
        return f"{measured} These are too few images to tell the models apart."

    def text(self) -> str:
        headers, rows = self._table()
        names = f"A  {self.names[0]}\nB  {self.names[1]}\nOn {self.images}"
        return "\n\n".join([names, table(rows, headers, right=True), "\n".join([*self.unseen.notes, self.verdict])])

    def page(self) -> str:
        headers, rows = self._table()
        colours = [f"#{colour.tobytes().hex()}" for colour in palette(self.found.classes)]
        return render(
            "compare.html.jinja",
            title="Two models compared",
            names=self.names,
            verdict=self.verdict,
            images=self.images,
            notes=self.unseen.notes,
            headers=headers,
            rows=rows,
            clear_note=CLEAR_NOTE,
            is_scored=bool(self.found.miou),
            legend=zip(self.found.classes, colours, strict=False),
            worst=[[(caption, picture_url(each)) for caption, each in row.items()] for row in self._panels()],
        )

    def picture(self) -> Image.Image:
        return sheet(self._panels()[:3], self.found.classes)

    def plain(self) -> dict[str, Any]:
        found = self.found
        return {
            "checkpoints": list(self.names),
            "better": None if self.better is None else self.names[self.better],
            "verdict": self.verdict,
            "images": len(found.images),
            "differing": differing_share(found.agreement),
            "level": LEVEL,
            "miou": _plain(found.miou) if found.miou else None,
            "iou": {name: _plain(each) for name, each in found.iou.items()} or None,
            "per_image": [{"name": name, "differing": share, "miou": scores} for name, share, scores in found.images],
            **self.unseen.plain(),
        }

    def _table(self) -> tuple[list[str], list[list[str]]]:
        if self.found.miou:
            rows = [[name, *_cells(each)] for name, each in [*self.found.iou.items(), ("mIoU", self.found.miou)]]
            return ["class", "A", "B", "B − A", f"{LEVEL:.0%} interval"], rows
        counts, classes = self.found.agreement, self.found.classes
        first, second = ((100 * counts.sum(axis) / counts.sum()).tolist() for axis in (1, 0))
        columns = zip(classes, first, second, summarise(counts, classes)["iou"].values(), strict=True)
        rows = [[name, *map(number_text, numbers)] for name, *numbers in columns]
        return ["class", "% of pixels, A", "% of pixels, B", "IoU of A with B"], rows

    def _panels(self) -> list[dict[str, Image.Image]]:
        return [dict(zip(_captions(image), pictures, strict=True)) for image, pictures in self.found.worst]


def _captions(image: ImageResult) -> list[str]:
    if not image.scores:
        return [image.name, "A", f"B: {image.differing:.1f}% of pixels differ"]
    first, second = map(number_text, image.scores)
    return [image.name, f"A: {first} mIoU", f"B: {second} mIoU", "labels"]


def _cells(paired: Paired) -> list[str]:
    difference, interval = paired.difference
    scores = [number_text(paired.first.value), number_text(paired.second.value)]
    return [*scores, number_text(difference, "+"), interval_text(interval, "+")]


def _plain(paired: Paired) -> dict[str, Any]:
    estimates: dict[str, Estimate] = paired._asdict()
    return {name: estimate._asdict() for name, estimate in estimates.items()}
