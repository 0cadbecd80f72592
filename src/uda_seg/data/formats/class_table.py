"""Roboflow's `_classes.csv`, which names the values of the masks beside it."""

import csv
from pathlib import Path

from uda_seg.data.formats.annotations import class_name, reading
from uda_seg.data.formats.masks import Legend

NAME = "_classes.csv"
HEADER = ("pixel value", "class")


def read_class_table(path: Path) -> Legend:
    """Rows of a value and a name. Their header may put these two columns elsewhere."""
    with reading(path):
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
        names: dict[int, str] = {}
        columns = [0, 1]
        for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
            cells = [cell.strip() for cell in row]
            if set(HEADER) <= set(titles := [cell.lower() for cell in cells]):
                columns = [titles.index(title) for title in HEADER]
                continue
            value, name = (cells[column] if column < len(cells) else "" for column in columns)
            if value.removesuffix(".0").isdecimal() and name and int(float(value)) not in names:
                names[int(float(value))] = class_name(name)
            elif any(cells) and (names or value[:1].isdecimal()):
                raise ValueError(f"line {number} is not a new pixel value and its class")
        if not names:
            raise ValueError("it has no rows of a pixel value and its class")
        return tuple(sorted(names.items()))
