"""Agreement between DDP ranks. Every function also works in a single process."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from uda_seg.errors import UserError

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def shard(items: Sequence[T]) -> Sequence[T]:
    """This rank's items. Each goes to one rank, so shares may differ in length."""
    return items[rank() :: world_size()]


def all_reduce(tensor: Tensor) -> Tensor:
    """The sum over ranks, in place."""
    if world_size() > 1:
        dist.all_reduce(tensor, group=_host_group(dist.group.WORLD) if tensor.is_cpu else None)
    return tensor


def broadcast(tensor: Tensor) -> None:
    """Gives all ranks the first one's values, in place."""
    if world_size() > 1:
        dist.broadcast(tensor, 0)


def mean(tensor: Tensor) -> Tensor:
    """The mean of all elements on all ranks, which must hold equally many."""
    return all_reduce(tensor.detach().sum(dtype=torch.float32)) / (tensor.numel() * world_size())


def all_gather(value: T) -> list[T]:
    """Each rank's Python value. It travels between hosts, so no GPU is waited for."""
    values: list[Any] = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value, group=_host_group(dist.group.WORLD))
    return values


def on_all_ranks(function: Callable[[], T]) -> list[T]:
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


def on_rank_zero(function: Callable[[], T]) -> T:
    """Runs on rank 0 alone, and gives its result or its error to all."""
    result: Any = on_all_ranks(lambda: function() if rank() == 0 else None)[0]
    return result


@cache
def _host_group(world: dist.ProcessGroup) -> Any:
    return world if dist.get_backend(world) == "gloo" else dist.new_group(backend="gloo")
