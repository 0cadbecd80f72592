"""Decoding and encoding beside the main thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from tqdm import tqdm

from uda_seg import distributed

MOST_THREADS = 8
PIXELS_AT_ONCE = 200_000_000  # decoding takes about 12 bytes for each


def threads_for(pixels: int = 0) -> int:
    """How many images of this many pixels are decoded side by side."""
    return max(1, min(MOST_THREADS, torch.get_num_threads() + 1, PIXELS_AT_ONCE // max(pixels, 1)))


def read_ahead[T, R](
    function: Callable[[T], R], items: Iterable[T], label: str | None = None, ahead: int | None = None
) -> Iterator[R]:
    """`map` on threads, in order, with at most `ahead` results waiting. A `label` adds a progress bar."""
    ahead = ahead or threads_for()
    total = len(items) if isinstance(items, Sized) else None
    hidden = True if label is None or distributed.rank() else None
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(ahead) as threads:
        for item in tqdm(items, label, total, leave=False, disable=hidden, delay=1):
            waiting.append(threads.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
