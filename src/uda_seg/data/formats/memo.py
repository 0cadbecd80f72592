"""Reading a file once in each process, however often it is listed."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

from uda_seg.files import stamp


def remembered[Reader: Callable[..., object]](most: int) -> Callable[[Reader], Reader]:
    """Keeps the `most` latest results of a function of a path, each until its file changes."""

    def decorate(read: Any) -> Any:
        kept = lru_cache(most)(lambda _stamp, *arguments: read(*arguments))
        return wraps(read)(lambda path, *others: kept(path.exists() and stamp(path), path, *others))

    return decorate
