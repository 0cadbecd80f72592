"""Batch normalisation over all ranks, on any device, with one all-reduce each way and no wait for the host.

torch's SyncBatchNorm waits for the host in every forward pass, as it allows ranks without images, and its converter
drops the activation inside timm's norm layers. Here all ranks hold equally many images, and each layer stays itself.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch.plugins import LayerSync
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import UserError
from uda_seg.models.segmenter import Segmenter


class SyncBatchNorm(LayerSync):
    """A Trainer's plugin, in place of `sync_batchnorm=True`."""

    def apply(self, model: nn.Module) -> nn.Module:
        for norm in _plain_norms(model):
            vars(norm)["forward"] = partial(_forward, norm)
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for norm in _plain_norms(model):
            vars(norm).pop("forward", None)
        return model


def require_intact_norms(model: nn.Module) -> None:
    if any(type(module) is nn.SyncBatchNorm and hasattr(module, "act") for module in model.modules()):
        raise UserError(
            "sync_batchnorm=True drops the activations of this timm backbone. "
            "Give the Trainer plugins=[uda_seg.SyncBatchNorm()] instead."
        )


def _plain_norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    """The networks' layers that are known to compute a batch norm, and then at most a dropout and an activation."""
    from timm.layers import BatchNormAct2d

    networks = [module for module in model.modules() if isinstance(module, Segmenter)]
    norms = [module for network in networks for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    return [norm for norm in norms if type(norm).forward in (nn.BatchNorm2d.forward, BatchNormAct2d.forward)]


def _forward(norm: Any, maps: Tensor) -> Any:
    if not norm.training:
        return type(norm).forward(norm, maps)
    with torch.no_grad():
        variance, mean = torch.var_mean(
            maps.to(torch.promote_types(maps.dtype, torch.float32)), (0, 2, 3), correction=0
        )
        # In float64, since the variance is then a difference of large numbers.
        moments = torch.stack([mean, variance]).double()
        moments[1].addcmul_(moments[0], moments[0])
        moments = distributed.all_reduce(moments).div_(distributed.world_size())
        moments[1].addcmul_(moments[0], moments[0], value=-1).clamp_(min=0)
        mean, variance = moments.to(mean.dtype)
        count = maps.numel() // len(mean) * distributed.world_size()
        if norm.track_running_stats:
            norm.num_batches_tracked += 1
            momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean, momentum)
            norm.running_var.lerp_(variance * (count / (count - 1)), momentum)
    normalised = _Normalise.apply(maps, norm.weight, norm.bias, mean, variance, norm.eps, count)
    return norm.act(norm.drop(normalised)) if hasattr(norm, "act") else normalised


class _Normalise(torch.autograd.Function):
    """Normalises by given statistics, and has the gradient that follows if they are those of all ranks' maps."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float, count: int
    ) -> Tensor:
        ctx.save_for_backward(maps, weight, mean, variance)
        ctx.eps, ctx.count = eps, count
        return F.batch_norm(maps, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        normalised = (maps - mean[:, None, None]).mul_(inverse_std[:, None, None])
        own = torch.stack([(gradient * normalised).sum((0, 2, 3)), gradient.sum((0, 2, 3), dtype=mean.dtype)])
        along, offset = (distributed.all_reduce(own.clone()) / ctx.count)[..., None, None]
        scale = inverse_std if weight is None else inverse_std * weight
        for_maps = normalised.mul_(-along).add_(gradient).sub_(offset).mul_(scale[:, None, None]).to(maps.dtype)
        for_weight, for_bias = (
            each if needed else None for each, needed in zip(own, ctx.needs_input_grad[1:3], strict=True)
        )
        return for_maps, for_weight, for_bias, None, None, None, None
