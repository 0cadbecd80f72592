"""Replacing results so that the old ones go only when the new ones can stand in for them."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ASIDE = ".replaced"


@contextmanager
def replacing(
    folder: Path, old: Sequence[Path], new: Callable[[], Sequence[Path]], can_go_on: Callable[[], bool]
) -> Iterator[None]:
    """Moves the `old` files of a folder aside, and deletes them when the block ends well.

    If it fails before the new work `can_go_on` from a save, its `new` files go and the old come back. Otherwise the
    old stay in `.replaced/` until a later block ends well.
    """
    aside = folder / ASIDE / f"uda_seg-{time.time_ns()}"
    moves = [(path, aside / path.relative_to(folder)) for path in old]
    for path, place in moves:
        _move(path, place)
    try:
        yield
    except BaseException:
        if moves and can_go_on():
            print(f"Until this one has finished, the run that it replaces is kept in {aside}", file=sys.stderr)
        elif moves:
            for path in new():
                _move(path, aside / "failed" / path.relative_to(folder))
            for path, place in moves:
                _move(place, path)
            _remove(aside)
        raise
    for each in list((folder / ASIDE).glob("uda_seg-*")):
        _remove(each)


def _move(path: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, place)


def _remove(aside: Path) -> None:
    shutil.rmtree(aside)
    if not any(aside.parent.iterdir()):
        aside.parent.rmdir()
