"""Agreement between DDP ranks. Every function also works in a single process."""

import atexit
import itertools
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from uda_seg.errors import UserError

CHUNK = 2**22  # the store takes no message of over 8 MB


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def shard[T](items: Sequence[T]) -> Sequence[T]:
    """This rank's items. Each goes to one rank, so shards may differ in length."""
    return items[rank() :: world_size()]


def all_reduce(tensor: Tensor) -> Tensor:
    """The sum over ranks, in place."""
    if world_size() == 1:
        return tensor
    if tensor.is_cpu and dist.get_backend() == "nccl":
        return tensor.copy_(torch.from_numpy(sum(all_gather(tensor.numpy()))))
    dist.all_reduce(tensor)
    return tensor


def broadcast(tensor: Tensor) -> None:
    """Gives all ranks the first one's values, in place."""
    if world_size() > 1:
        dist.broadcast(tensor, 0)


def mean(tensor: Tensor) -> Tensor:
    """The mean of all elements on all ranks, which must hold equally many."""
    return all_reduce(tensor.detach().sum(dtype=torch.float32)) / (tensor.numel() * world_size())


def all_gather[T](value: T) -> list[T]:
    """Each rank's Python value. It travels between the hosts, so no GPU is waited for."""
    return _mailbox(dist.group.WORLD).exchange(value) if world_size() > 1 else [value]


def on_all_ranks[T](function: Callable[[], T]) -> list[T]:
    """Each rank's result. If the user must fix something on one rank, all of them raise."""
    outcome: T | UserError | OSError
    try:
        outcome = function()
    except (UserError, OSError) as error:
        outcome = error
    results = []
    for result in all_gather(outcome):
        if isinstance(result, UserError | OSError):
            raise result
        results.append(result)
    return results


def on_rank_zero[T](function: Callable[[], T]) -> T:
    """Runs on rank 0 alone, and gives its result or its error to all."""
    result: Any = on_all_ranks(lambda: function() if rank() == 0 else None)[0]
    return result


def store() -> Any:
    """The key-value store through which the ranks first met. Unlike a Gloo group, it needs no further connection."""
    return dist.group.WORLD.get_group_store()  # type: ignore[union-attr]


class _Mailbox:
    """An all-gather through the store. Each rank writes to two slots in turn, so that the store does not grow."""

    def __init__(self) -> None:
        self.store, self.turns = store(), itertools.count()
        self.rank, self.ranks = rank(), range(world_size())
        self.written: list[list[str]] = [[], []]
        atexit.register(self._leave)

    def exchange(self, value: Any) -> list[Any]:
        turn, data = next(self.turns), pickle.dumps(value)
        chunks = [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]
        chunks[0] = len(chunks).to_bytes(4) + chunks[0]
        for key in self.written[turn % 2]:  # all ranks have read these, as they have begun the turn after
            self.store.delete_key(key)
        self.written[turn % 2] = [f"gather/{turn}/{self.rank}/{index}" for index in range(len(chunks))]
        for key, chunk in zip(self.written[turn % 2], chunks, strict=True):
            self.store.set(key, chunk)
        values = []
        for other, first in enumerate(self.store.multi_get([f"gather/{turn}/{other}/0" for other in self.ranks])):
            rest = [self.store.get(f"gather/{turn}/{other}/{index}") for index in range(1, int.from_bytes(first[:4]))]
            values.append(pickle.loads(b"".join([first[4:], *rest])))
        return values

    def _leave(self) -> None:
        """Rank 0 hosts the store, so it stays until the others have read their last message."""
        with suppress(RuntimeError):
            self.store.set(f"left/{self.rank}", b"")
            if self.rank == 0:
                self.store.wait([f"left/{other}" for other in self.ranks], timedelta(seconds=10))


@cache
def _mailbox(world: dist.ProcessGroup) -> _Mailbox:
    return _Mailbox()
