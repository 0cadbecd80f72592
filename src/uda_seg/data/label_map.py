"""From the values in mask files to class indices."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.masks import Entry, Mask
from uda_seg.errors import UserError, abridge, suggest
from uda_seg.ops.losses import IGNORE

Value = int | str
Spec = Mapping[str, Value | Sequence[Value]]
IGNORED_NAME = "ignore"


@dataclass(frozen=True)
class LabelMap:
    """The class index of each number and `#rrggbb` colour.

    Values that are not listed are ignored if the map is `lenient`, and refused otherwise. `palette`
    says whether the indices or the colours of a palette file count; by default, whichever fits the map.
    """

    indices: Mapping[Value, int]
    lenient: bool = False
    palette: str | None = None

    @classmethod
    def parse(
        cls, spec: Spec | None, classes: Sequence[str], lenient: bool = False, palette: str | None = None
    ) -> "LabelMap":
        """`spec` gives the values of each class name. Without one, values are indices and 255 is ignored."""
        if spec is None:
            return cls({index: index for index in (*range(len(classes)), IGNORE)}, lenient, palette)
        owners: dict[Value, str] = {}
        for name, values in spec.items():
            if str(name) not in (*classes, IGNORED_NAME) and not lenient:
                raise UserError(f"label_map names '{name}', which is not a class. {suggest(str(name), classes)}")
            for value in map(_checked, values if isinstance(values, list | tuple) else [values]):
                if owners.setdefault(value, str(name)) != str(name):
                    raise UserError(f"label_map gives {value} to both '{owners[value]}' and '{name}'. Keep one.")
        indices = {value: classes.index(name) if name in classes else IGNORE for value, name in owners.items()}
        return cls(indices, lenient, palette)

    def __call__(self, mask: Mask) -> Pixels:
        table = np.zeros(max(mask.entries) + 1, np.uint8)
        for code, index in self.classes_of(mask).items():
            table[code] = IGNORE if index is None else index
        return table.take(mask.codes)

    def classes_of(self, mask: Mask) -> dict[int, int | None]:
        """Each code's class, by the one way of reading the file that explains all of its values."""
        by_colour = {code: self._find(entry.hex, entry.grey) for code, entry in mask.entries.items()}
        if not mask.has_palette:
            readings = [{code: self._find(_hex(entry), entry.number) for code, entry in mask.entries.items()}]
        else:
            by_index = {code: self._find(code) for code in mask.entries}
            choice = {"index": [by_index], "colour": [by_colour]}
            readings = choice.get(self.palette or "", [by_index, by_colour])
        whole = [reading for reading in readings if None not in reading.values()]
        if self.lenient:
            return readings[0]
        if not whole:
            raise self._unlisted(mask, min(readings, key=lambda reading: list(reading.values()).count(None)))
        return whole[0] if whole[0] == whole[-1] else self._settle(mask, *whole)

    def _settle(
        self, mask: Mask, by_index: dict[int, int | None], by_colour: dict[int, int | None]
    ) -> dict[int, int | None]:
        """Chooses between a palette's indices and its colours, when both fit the map and they disagree."""
        if all(entry.hex in self.indices for entry in mask.entries.values()):
            return by_colour  # the user named these very colours
        if all(by_colour[code] in (index, IGNORE) for code, index in by_index.items()):
            return by_index  # white is how the last class is shown, not a wish to ignore it
        raise UserError(
            f"{mask.path} has a palette whose indices and grey levels both fit the label map, and give "
            "different classes. Say which count, with palette=index or palette=colour on its domain."
        )

    def _find(self, *values: Value | None) -> int | None:
        return next((self.indices[value] for value in values if value is not None and value in self.indices), None)

    def _unlisted(self, mask: Mask, reading: dict[int, int | None]) -> UserError:
        entries = [mask.entries[code] for code, index in reading.items() if index is None]
        by_colour = any(isinstance(value, str) for value in self.indices)
        values = [entry.hex if by_colour and entry.hex and entry.grey is None else entry for entry in entries]
        cause = " So many stray values come from antialiasing or lossy compression: export the masks without."
        return UserError(
            f"{mask.path} holds values that belong to no class: {abridge(values, 8)}. List them in label_map, "
            f"under a class or under '{IGNORED_NAME}'.{cause if len(values) > 8 else ''}"
        )


def _hex(entry: Entry) -> str | None:
    """A grey mask has no colours, but its levels answer to `#808080` and the like."""
    return entry.hex or (f"#{f'{entry.number:02x}' * 3}" if entry.number in range(256) else None)


def _checked(value: object) -> Value:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value):
        return value.lower()
    raise UserError(f"label_map holds the value {value!r}. Give whole numbers, or colours as '#rrggbb'.")


def ambiguities(masks: Iterable[tuple[str, Iterable[Entry]]], label_map: LabelMap) -> list[str]:
    """Faults that no single file shows, from the path and the entries of each of several masks."""
    numbers: dict[int | None, str] = {}
    colours: dict[int, tuple[str, str]] = {}
    faults = {}
    for path, entries in masks:
        for entry in entries:
            numbers.setdefault(entry.number, path)
            if entry.number is None or entry.hex is None or entry.hex in label_map.indices or entry.grey is not None:
                continue
            colour, other = colours.setdefault(entry.number, (entry.hex, path))
            if colour != entry.hex and label_map.palette != "index":
                faults["colours"] = (
                    f"The id {entry.number} is {colour} in {other} but {entry.hex} in {path}, so ids may not be "
                    "what these masks mean. List their colours in label_map, or confirm the ids with "
                    "palette=index (palette files) or label_channel= (colour files)."
                )
    if IGNORE in numbers and set(numbers) <= {0, IGNORE} and label_map.indices.get(IGNORE) == IGNORE:
        faults["binary"] = (
            f"{numbers[IGNORE]} and the masks beside it hold only 0 and 255, and 255 would be ignored, which "
            "leaves one class. Name both values, as in label_map={background:0,object:255}."
        )
    return [] if label_map.lenient else list(faults.values())
