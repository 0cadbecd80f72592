"""What `check` shows: its findings as text, and a contact sheet."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
from PIL import Image

from uda_seg.analysis.checking import COLUMNS, Findings
from uda_seg.data.classes import MAX_CLASSES, Pixels, palette
from uda_seg.data.formats.masks import TRANSPARENT, Entry
from uda_seg.data.listing import Sample, spread
from uda_seg.data.overlays import overlay
from uda_seg.data.scored import as_batch
from uda_seg.errors import abridge
from uda_seg.ops.fourier import fourier_transfer
from uda_seg.reporting.sheets import Row, as_pixels, sheet
from uda_seg.reporting.tables import table

LARGEST_PICTURED = 2048


def findings_text(findings: Findings) -> str:
    """All but the faults."""
    parts = [table(findings.rows(), COLUMNS)]
    if shares := {role: survey.shares for role, survey in findings.surveys.items() if survey.shares}:
        headers = ["class", *(f"% of {role}" for role in shares)]
        parts.append(table(zip(findings.classes, *shares.values(), strict=True), headers, 2))
    trained = [shares[role] for role in ("source", "labelled") if role in shares]
    if absent := [name for name, *own in zip(findings.classes, *trained, strict=True) if own and not any(own)]:
        parts.append(f"No source mask shows {abridge(absent)}, so no model can learn to predict it.")
    source = findings.surveys["source"]
    proposal = proposed_map(entry for reading in source.readings for entry in reading.entries)
    if proposal and not source.domain.ignore_unlisted:
        parts.append(f'A map of the values in the source\'s masks, to rename:\n  "source.label_map={proposal}"')
    if findings.notes:
        parts.append("\n".join(findings.notes))
    return "\n\n".join(parts)


def proposed_map(found: Iterable[Entry]) -> str | None:
    """A label_map with a class for each value that masks hold, as a shell would take it."""
    entries = set(found)
    values = [TRANSPARENT] if any(entry.transparent for entry in entries) else []
    entries = {entry for entry in entries if not entry.transparent}
    numbers = {entry.number for entry in entries}
    coloured = {entry for entry in entries if entry.hex and entry.grey is None}
    if None in numbers or len({entry.number for entry in coloured}) < len(coloured):
        values += sorted({f"'{entry.hex}'" for entry in entries if entry.hex})
    else:
        values += [str(number) for number in sorted(numbers, key=lambda number: number or 0)]
    named = [f"class_{index}:{value}" for index, value in enumerate(values)]
    return "{" + ",".join(named) + "}" if 0 < len(named) <= MAX_CLASSES else None


def contact_sheet(findings: Findings, beta: float | None = None, count: int = 4) -> Image.Image | None:
    """Both domains at their working sizes and the source's masks. A `beta` adds the source in the target's style."""
    source, target = findings.surveys["source"], findings.surveys["target"]

    def row(ours: Sample, theirs: Sample | None) -> Row:
        image, image_size = _pictured(source.domain.read_image(ours))
        cells = {f"source at {image_size}": Image.fromarray(image)}
        if source.mapper and source.shares:
            labels, _ = _pictured(source.domain.read_labels(ours, source.mapper))
            cells["its mask"] = overlay(image, labels, palette(findings.classes))
        if theirs is None:
            return cells
        style, style_size = _pictured(target.domain.read_image(theirs))
        if beta:
            fitted = np.array(Image.fromarray(style).resize((image.shape[1], image.shape[0])))
            restyled = fourier_transfer(as_batch(image), as_batch(fitted), beta)[0]
            cells[f"restyled, β = {beta:.3g}"] = Image.fromarray(as_pixels(restyled))
        return cells | {f"target at {style_size}": Image.fromarray(style)}

    styles: Iterable[Sample | None] = spread(target.sound, count) or [None]
    rows = list(map(row, spread(source.sound, count), cycle(styles)))
    return sheet(rows, findings.classes) if rows else None


def _pictured(pixels: Pixels) -> tuple[Pixels, str]:
    """A very large image thinned out, and its true size."""
    height, width = pixels.shape[:2]
    step = -(-max(height, width) // LARGEST_PICTURED)
    return np.ascontiguousarray(pixels[::step, ::step]), f"{width}×{height}"
