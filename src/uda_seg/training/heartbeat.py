"""Ending the job soon after one rank has failed alone. The others would wait in NCCL for half an hour."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from uda_seg import distributed

BEAT_SECONDS = 1.0
GRACE_BEATS = 10  # for an error that all ranks raise, each in its own time
SILENT_BEATS = 120  # for a rank that was killed
FAILED = "heartbeat/failed"


@contextmanager
def heartbeat() -> Iterator[None]:
    """Each rank beats in the store, and watches the next one. Beats are counted, so a suspended job is not ended."""
    if distributed.world_size() == 1:
        yield
        return
    store, done = distributed.store().clone(), threading.Event()  # a connection of its own, which nothing blocks
    distributed.on_rank_zero(lambda: store.delete_key(FAILED))
    thread = threading.Thread(target=_watch, args=(store, done), daemon=True)
    thread.start()
    try:
        yield
    except BaseException as error:
        with suppress(RuntimeError):
            store.set(FAILED, f"Rank {distributed.rank()} has failed: {error!r}")
        raise
    finally:
        done.set()
        thread.join()


def _watch(store: Any, done: threading.Event) -> None:
    own, watched = distributed.rank(), (distributed.rank() + 1) % distributed.world_size()
    last, silent, failure = -1, 0, ""
    while not failure and not done.wait(BEAT_SECONDS):
        try:
            store.add(f"heartbeat/{own}", 1)
            beats = store.add(f"heartbeat/{watched}", 0)
            last, silent = beats, silent + 1 if beats == last else 0
            if silent >= SILENT_BEATS:
                store.set(FAILED, f"Rank {watched} has stopped answering.")
            failure = store.get(FAILED).decode() if store.check([FAILED]) else ""
        except RuntimeError:
            failure = "Rank 0 has gone."
    if failure and not done.wait(GRACE_BEATS * BEAT_SECONDS):
        print(f"Error: {failure} Rank {own} stops too; resume=true goes on from the last save.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)
