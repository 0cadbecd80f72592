"""Where a command may write: never over an input, and in a folder only over what this product wrote."""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from uda_seg.errors import UnreadKey, UserError, abridge
from uda_seg.files import atomic, refuse_existing

RECORD = ".uda_seg_outputs"


def claim_file(path: Path, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses a file that the user names as the output, unless it is free or `overwrite` may replace it."""
    if path.is_dir():
        raise UserError(f"output={path} is a folder. Name the file to write.")
    _require_folder(path.parent)
    _refuse_inputs([path], inputs)
    refuse_existing([path], overwrite)


class OutputFolder:
    """A folder with a record of what was written to it: a line of JSON for each file, its name and digest.

    A file that has been edited since, such as a corrected mask, is the user's. Names are relative to the folder.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = self.path / RECORD
        self.digests: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()
        for line in self.record.read_bytes().splitlines() if self.record.is_file() else []:
            with suppress(ValueError, TypeError):  # a line that a kill has cut short
                name, digest = json.loads(line)
                self.digests[name].add(digest)

    def owns(self, name: str) -> bool:
        """Whether the file is there, and as it was written."""
        path = self.path / name
        return name in self.digests and path.is_file() and _digest(path) in self.digests[name]

    def names(self, folder: str = "") -> list[str]:
        """All that was ever written below a subfolder."""
        return [name for name in self.digests if name.startswith(folder and f"{folder}/")]

    def claim(self, names: Iterable[str], overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
        """Refuses before anything is written, unless all of these files may be."""
        paths = {name: self.path / name for name in names}
        for folder in {path.parent for path in paths.values()}:
            _require_folder(folder)
        taken = {name: path for name, path in paths.items() if os.path.lexists(path)}
        _refuse_inputs(list(taken.values()), inputs)
        if foreign := [path for name, path in taken.items() if not self.owns(name)]:
            raise UserError(
                f"This would replace {abridge(foreign, 3)}, which uda_seg has no record of writing, or which "
                "changed since. Choose another output, or delete what you no longer need."
            )
        refuse_existing(taken.values(), overwrite)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """A file that appears whole, and only after it is on record."""
        with atomic(self.path / name, durable=False) as file:
            yield file
            file.flush()
            self._note(name, _digest(Path(file.name)))

    def write_json(self, name: str, value: object) -> None:
        self.write_text(name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def write_text(self, name: str, text: str) -> None:
        with self.open(name) as file:
            file.write(text.encode(errors="backslashreplace"))

    def remove(self, names: Iterable[str]) -> None:
        """Deletes those of the files that are still as they were written."""
        for name in filter(self.owns, names):
            if (self.path / name).resolve().is_relative_to(self.path.resolve()):
                (self.path / name).unlink()

    def _note(self, name: str, digest: str) -> None:
        with self._lock:
            if digest not in self.digests[name]:
                self.digests[name].add(digest)
                with self.record.open("a") as record:
                    record.write("\n" + json.dumps([name, digest]))


def optional_folder(output: str | Path | None, names: Iterable[str], overwrite: bool) -> OutputFolder | None:
    """The folder of a command that can do without one, with these files claimed."""
    if not output:
        if overwrite:
            raise UnreadKey("overwrite", "There is no output to replace. Pass output=, or leave it out.")
        return None
    folder = OutputFolder(output)
    folder.claim(names, overwrite)
    return folder


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _require_folder(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder, so nothing can be written in it. Choose another output.")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} is read-only. Choose another output.")


def _refuse_inputs(outputs: list[Path], inputs: Iterable[str | Path]) -> None:
    """Compares the files themselves, whatever links lead to them and however their names are spelt."""
    if taken := {_identity(path) for path in outputs if path.exists()}:
        for path in map(Path, inputs):
            if path.exists() and _identity(path) in taken:
                raise UserError(f"This would replace the input {path}. Choose another output.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
