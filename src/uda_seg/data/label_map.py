"""From the values in mask files to class indices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.annotations import BACKGROUND, IGNORED_NAME
from uda_seg.data.formats.arrays import map_strips
from uda_seg.data.formats.masks import TRANSPARENT, Entry, Legend, Mask
from uda_seg.errors import UserError, abridge, suggest
from uda_seg.ops.losses import IGNORE

Value = int | str
Spec = Mapping[str, Value | Sequence[Value]]


@dataclass(frozen=True)
class LabelMap:
    """The class index of each number, `#rrggbb` colour and annotated name, and of `transparent`.

    Values that are not listed are ignored if the map is `lenient`, and refused otherwise. `palette`
    says whether the indices or the colours of a palette file count; by default, whichever fits the map.
    """

    indices: Mapping[Value, int]
    lenient: bool = False
    palette: str | None = None
    classes: tuple[str, ...] = ()
    by_index: bool = False  # whether numbers are class indices, since the map lists none

    @classmethod
    def parse(
        cls, spec: Spec | None, classes: Sequence[str], lenient: bool = False, palette: str | None = None
    ) -> LabelMap:
        """`spec` gives the values of each class name. Unless it lists any, numbers are indices and 255 is ignored."""
        owners: dict[Value, str] = {}
        for name in spec or {}:
            if str(name) not in (*classes, IGNORED_NAME) and not lenient:
                raise UserError(f"label_map names '{name}', which is not a class. {suggest(str(name), classes)}")
            for value in values_of(spec or {}, name):
                if owners.setdefault(value, str(name)) != str(name):
                    raise UserError(f"label_map gives {value} to both '{owners[value]}' and '{name}'. Keep one.")
        indices = {value: classes.index(name) if name in classes else IGNORE for value, name in owners.items()}
        if by_index := all(map(is_name, indices)):
            indices |= {index: index for index in (*range(len(classes)), IGNORE)}
        return cls(indices, lenient, palette, tuple(classes), by_index)

    def __call__(self, mask: Mask) -> Pixels:
        table = np.zeros(max(mask.entries) + 1, np.uint8)
        for code, index in self.classes_of(mask).items():
            table[code] = IGNORE if index is None else index
        return map_strips(table.take, mask.codes, np.uint8)

    def classes_of(self, mask: Mask) -> dict[int, int | None]:
        """Each code's class, by the one way of reading the file that explains all of its values."""
        entries = mask.entries.items()
        if mask.legend:
            named = self.named_classes(mask.legend, mask.is_drawn)
            readings = [{code: self._find_entry(entry, entry.number, among=named) for code, entry in entries}]
        elif mask.has_palette:
            by_index = {code: self._find_entry(entry, code) for code, entry in entries}
            by_colour = {code: self._find_entry(entry, entry.hex, entry.grey) for code, entry in entries}
            choice = {"index": [by_index], "colour": [by_colour]}
            readings = choice.get(self.palette or "", [by_index, by_colour])
        else:
            readings = [{code: self._find_entry(entry, _hex(entry), entry.number) for code, entry in entries}]
        whole = [reading for reading in readings if None not in reading.values()]
        if self.lenient:
            return readings[0]
        if not whole:
            raise self._unlisted(mask, min(readings, key=lambda reading: list(reading.values()).count(None)))
        return whole[0] if whole[0] == whole[-1] else self._settle(mask, *whole)

    def named_classes(self, legend: Legend, is_drawn: bool) -> dict[Value, int]:
        """The class of each number in a legend. A name stands for its own class, unless the map lists it."""
        known: dict[Value, int] = {IGNORED_NAME: IGNORE}
        known |= {name: index for index, name in enumerate(self.classes)}
        known |= self.indices if self.by_index else {str(value): index for value, index in self.indices.items()}
        found: dict[Value, int] = {number: known[name] for number, name in legend if name in known}
        if not is_drawn:  # the file's own numbers count too, where they are listed or the names are all others
            is_renamed = len(legend) == len(self.classes) and found.keys() <= {0}
            return dict(self.indices) | found if is_renamed or not self.by_index else {IGNORE: IGNORE} | found
        unnamed = set(range(len(self.classes))) - set(found.values())
        if 0 not in found and (first := self.indices.get(0)) is not None and unnamed == {first} - {IGNORE}:
            found[0] = first  # the background goes by another name, and is the one class without shapes
        return found

    def _find_entry(self, entry: Entry, *values: Value | None, among: Mapping[Value, int] | None = None) -> int | None:
        if entry.transparent and TRANSPARENT in self.indices:
            return self.indices[TRANSPARENT]
        indices = self.indices if among is None else among
        return next((indices[value] for value in values if value is not None and value in indices), None)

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

    def _unlisted(self, mask: Mask, reading: dict[int, int | None]) -> UserError:
        entries = [mask.entries[code] for code, index in reading.items() if index is None]
        names: dict[int | None, str] = {number: f"'{name}'" for number, name in mask.legend}
        by_colour = any(str(value).startswith("#") for value in self.indices)
        values = [
            names.get(entry.number) or (entry.hex if by_colour and entry.hex and entry.grey is None else entry)
            for entry in entries
        ]
        cause = " So many stray values come from antialiasing or lossy compression: export the masks without."
        advice = cause if len(values) > 8 and not mask.legend else ""
        if any(entry.transparent for entry in entries):
            advice += f" Clear pixels are named as in {{{BACKGROUND}:{TRANSPARENT}}}; label_channel= disregards alpha."
        return UserError(
            f"{mask.path} holds values that belong to no class: {abridge(values, 8)}. List them in label_map, "
            f"under a class or under '{IGNORED_NAME}'.{advice}"
        )


def values_of(spec: Spec, name: str) -> list[Value]:
    values = spec.get(name, ())
    return [_checked(value) for value in (values if isinstance(values, list | tuple) else [values])]


def is_name(value: Value) -> bool:
    """Whether a value of a map is the name of an annotated class."""
    return isinstance(value, str) and not value.startswith("#") and value != TRANSPARENT


def is_by_name(spec: Spec) -> bool:
    return any(is_name(value) for name in spec for value in values_of(spec, name))


def class_names(spec: Spec, annotated: Sequence[str]) -> list[str]:
    """The classes of a map, and then the annotated ones that it does not list. Background stays first."""
    listed = {str(value) for name in spec for value in values_of(spec, name)}
    listed |= {BACKGROUND} if "0" in listed and "0" not in annotated else set()
    kept = [name for name in annotated if name not in listed and name not in spec]
    names = [BACKGROUND] * (BACKGROUND in kept) + [*map(str, spec), *kept]
    return [name for name in dict.fromkeys(names) if name != IGNORED_NAME]


def _hex(entry: Entry) -> str | None:
    """A grey mask has no colours, but its levels answer to `#808080` and the like."""
    return entry.hex or (f"#{f'{entry.number:02x}' * 3}" if entry.number in range(256) else None)


def _checked(value: object) -> Value:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value):
        return value.lower()
    if isinstance(value, str) and value and not value.startswith("#"):
        return value
    raise UserError(
        f"label_map holds the value {value!r}. Give whole numbers, colours as '#rrggbb', or "
        "annotated names, in quotes if they could be taken for anything else."
    )
