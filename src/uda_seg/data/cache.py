"""A disk cache of decoded, resized images and mapped labels, shared by all processes of a machine."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from uda_seg.data.classes import Pixels
from uda_seg.errors import require_range
from uda_seg.files import PARTIAL, atomic, cache_folder, digest, stamp

VERSION = 2  # of how files are decoded
UNUSED_SECONDS = 7 * 24 * 3600
GB = 10**9


def kept_array(purpose: str, settings: object, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """A small, costly result from the user's cache folder. Without that folder, it is made each time."""
    path = cache_folder(purpose) / f"{digest(settings)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    array = make()
    with suppress(OSError), atomic(path) as file:
        np.save(file, array)
    return array


class Cache:
    """Entries are named by their files' stamps and their settings, so none is ever stale.

    It holds at most `max_gb`, takes at most half of the free space, and leaves `reserve_gb` free. Once it
    is full, or if it cannot be used, files are decoded each time. Entries unused for a week are dropped.
    """

    def __init__(self, dir: str | Path | None = None, max_gb: float = 20.0, reserve_gb: float = 10.0) -> None:
        require_range("cache.max_gb", max_gb, 0)
        self.folder = Path(dir or tempfile.gettempdir()) / f"uda_seg-cache-{os.getuid()}"
        self.limit, self.reserve = max_gb * GB, reserve_gb * GB
        self.usable = False
        with suppress(OSError):
            self.usable = max_gb > 0 and self._open()

    def __str__(self) -> str:
        if not self.usable:
            return "off" if self.limit == 0 else f"off, as {self.folder} cannot be used"
        return f"{self._used() / GB:.2f} of at most {self.limit / GB:.1f} GB, in {self.folder}"

    def get(self, sources: list[str], settings: object, make: Callable[[], Pixels]) -> Pixels:
        """What `make` reads from the files `sources`, as a read-only memory map once it is cached."""
        if not self.usable:
            return make()
        try:
            entry = self.folder / f"{digest(VERSION, settings, [(name, stamp(Path(name))) for name in sources])}.npy"
        except OSError:
            return make()
        with suppress(OSError, ValueError, EOFError):
            os.utime(entry)
            return np.asarray(np.load(entry, mmap_mode="r"))
        pixels = make()
        with suppress(OSError):
            if self._claim(pixels.nbytes):
                with atomic(entry) as file:
                    np.save(file, pixels)
        return pixels

    def _open(self) -> bool:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.folder.lstat().st_uid != os.getuid():
            return False  # its owner could read the user's images, and plant others
        with self._lock():
            used = 0
            for entry in os.scandir(self.folder):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    if entry.name.endswith((".npy", PARTIAL)) and status.st_mtime < time.time() - UNUSED_SECONDS:
                        Path(entry.path).unlink()
                    else:
                        used += status.st_size
            (self.folder / "used").write_text(str(used))
        self.limit = min(self.limit, (used + shutil.disk_usage(self.folder).free) / 2)
        return True

    def _claim(self, size: int) -> bool:
        size += 128  # the header of a .npy file
        with self._lock():
            used = self._used() + size
            fits = used <= self.limit and shutil.disk_usage(self.folder).free - size >= self.reserve
            if fits:
                (self.folder / "used").write_text(str(used))
        return fits

    def _used(self) -> int:
        return int((self.folder / "used").read_text() or 0)

    def _lock(self) -> FileLock:
        return FileLock(self.folder / "lock", timeout=30)
