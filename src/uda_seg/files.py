"""Writing files so that a crash never leaves half of one, and nothing is replaced unasked."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from uda_seg.errors import UserError, abridge

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all; with `durable`, even after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore or delete it.") from error


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    taken = [path for path in paths if path.exists()]
    if taken and not overwrite:
        raise UserError(f"This would replace {abridge(taken, 3)}. Choose another output, or pass overwrite=true.")


def cache_folder(purpose: str) -> Path:
    """Where small results that are costly to compute are kept for the user."""
    return user_cache_path("uda_seg") / purpose


def digest(*parts: object) -> str:
    """A short name for plain values."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def stamp(path: Path) -> tuple[int, ...]:
    """Changes when the file does, even if a copy has kept its size and modification time."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def require_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(f"{path} has format {found}, and this release reads up to {newest}. Upgrade uda_seg.")
