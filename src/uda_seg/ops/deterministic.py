"""A bicubic resize whose backward pass is deterministic on CUDA, for a transformer's position embedding."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class DeterministicBicubic(TorchFunctionMode):
    """Within it, a bicubic resize that needs a gradient is two matrix products, as it is linear along each axis."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if function is not F.interpolate or options.get("mode") != "bicubic" or not args[0].requires_grad:
            return function(*args, **options)
        maps, size = args[0], options.pop("size")
        with torch.autocast(maps.device.type, enabled=False):
            rows, columns = (_matrix(maps, old, new, options) for old, new in zip(maps.shape[2:], size, strict=True))
            return rows @ maps @ columns.T


def _matrix(like: Tensor, old: int, new: int, options: dict[str, Any]) -> Tensor:
    """(new, old): what the resize makes of each position."""
    identity = torch.eye(old, dtype=like.dtype, device=like.device)
    return F.interpolate(identity[None, None], (new, old), **options)[0, 0]
