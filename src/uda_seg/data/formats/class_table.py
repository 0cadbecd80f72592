"""Roboflow's `_classes.csv`, which names the values of the masks beside it."""

import csv
from pathlib import Path

from uda_seg.data.formats.annotations import class_name, reading
from uda_seg.data.formats.masks import Legend

NAME = "_classes.csv"


def read_class_table(path: Path) -> Legend:
    """Rows of a value and a name, below a header."""
    with reading(path):
        lines = path.read_text("utf-8-sig").splitlines()
        delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
        names: dict[int, str] = {}
        for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
            match [cell.strip() for cell in row if cell.strip()]:
                case [value, name] if value.isdecimal() and int(value) not in names:
                    names[int(value)] = class_name(name)
                case [first, *_] if names or first[0].isdecimal():
                    raise ValueError(f"line {number} is not a new pixel value and its class")
        if not names:
            raise ValueError("it has no rows of a pixel value and its class")
        return tuple(sorted(names.items()))
