"""From gradients to a step: one all-reduce over the ranks, clipping, and the optimisers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from uda_seg import distributed


def step(optimizers: Sequence[Optimizer], clip: float | None, scaler: GradScaler | None) -> None:
    """The first optimiser is Lightning's wrapper, which steps through the `scaler` and then updates it."""
    main, *others = optimizers
    average_over_ranks(_parameters(*optimizers))
    if clip:
        clip_norm(_parameters(main), clip, scaler)
    for optimizer in others:
        scaler.step(optimizer) if scaler else optimizer.step()
    main.step()


def _parameters(*optimizers: Optimizer) -> list[nn.Parameter]:
    return [parameter for optimizer in optimizers for group in optimizer.param_groups for parameter in group["params"]]


def average_over_ranks(parameters: Sequence[nn.Parameter]) -> None:
    """A parameter that only some ranks have used counts as 0 on the others. One that none has used is left alone."""
    if distributed.world_size() == 1:
        return
    unused_here = {index for index, parameter in enumerate(parameters) if parameter.grad is None}
    unused = set.intersection(*distributed.all_gather(unused_here))
    for index in unused_here - unused:
        parameters[index].grad = torch.zeros_like(parameters[index])
    # In memory order, so that a channels-last gradient needs no copy of its own.
    gradients = [_flat(parameter.grad) for parameter in parameters if parameter.grad is not None]
    mean = distributed.all_reduce(torch.cat(gradients)).div_(distributed.world_size())
    torch._foreach_copy_(gradients, mean.split([len(gradient) for gradient in gradients]))


def clip_norm(parameters: Sequence[nn.Parameter], most: float, scaler: GradScaler | None) -> None:
    """The gradients may still be scaled for float16."""
    norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
    scale = scaler.scale(torch.ones_like(norm)) if scaler else 1
    nn.utils.clip_grads_with_norm_(parameters, most, norm / scale)


def _flat(gradient: Tensor) -> Tensor:
    """A view. A gradient is dense, and has its parameter's strides on every rank."""
    return gradient.as_strided((gradient.numel(),), (1,))
