"""Ways to give a GPU fewer kernels to launch in a training step. None changes a module outside the step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from uda_seg.methods.cuda_graphs import GraphedForward
from uda_seg.models.registry import KINDS
from uda_seg.models.segmenter import Segmenter

CAST_BY_AUTOCAST = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


class Acceleration:
    """Plain eager training, and the interface of the others."""

    def __init__(self) -> None:
        self.forwards: dict[nn.Module, Callable[..., Any]] = {}

    @contextmanager
    def step(self) -> Iterator[None]:
        """Within it, the modules run their replaced `forward`."""
        with ExitStack() as stack:
            for module, forward in self.forwards.items():
                vars(module)["forward"] = forward
                stack.callback(vars(module).pop, "forward")
            yield

    def function(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return function

    def after_backward(self) -> None:
        """Completes the parameters' gradients."""

    def with_graphs(self, networks: Sequence[Segmenter]) -> Self:
        """Has the networks replay their passes as CUDA graphs."""
        for network in networks:
            self.forwards[network] = GraphedForward(network, self.forwards.get(network, network.forward))
        return self


def accelerate(networks: Sequence[Segmenter], losses: Sequence[nn.Module], compile: bool, graphs: bool) -> Acceleration:
    """The fastest way that the device and the networks allow."""
    graphed = [network for network in networks if graphs and network.mean.is_cuda and _can_be_graphed(network)]
    if compile:
        return Compiled(networks, losses).with_graphs(graphed)
    return CastOnce([each for each in networks if each.mean.is_cuda and each not in graphed]).with_graphs(graphed)


def _can_be_graphed(network: Segmenter) -> bool:
    """A user's backbone or head may branch in Python, and synchronised batch norms talk to other ranks."""
    is_built_in = type(network) is Segmenter and {type(network.backbone), type(network.head)} <= set(KINDS.values())
    is_altered = any("forward" in vars(each) or isinstance(each, nn.SyncBatchNorm) for each in network.modules())
    return is_built_in and not is_altered and not network.checkpointing


class Compiled(Acceleration):
    """`torch.compile` of the networks and the losses, for the one shape of a step."""

    def __init__(self, networks: Sequence[Segmenter], losses: Sequence[nn.Module]) -> None:
        super().__init__()
        self.functions: dict[object, Callable[..., Tensor]] = {}
        self.forwards = {module: torch.compile(module.forward, dynamic=False) for module in (*networks, *losses)}

    def function(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if function not in self.functions:
            self.functions[function] = torch.compile(function, dynamic=False)
        return self.functions[function]


class CastOnce(Acceleration):
    """Casts all weights to 16 bits together, once a step. Autocast casts each by itself, in every pass and back.

    The results are autocast's. A user's backbone or head is left to autocast, as it may turn that off in places.
    """

    def __init__(self, networks: Sequence[Segmenter]) -> None:
        super().__init__()
        self.weights: list[Tensor] = []
        self.copies: list[Tensor] = []
        self.widened: dict[Tensor, Tensor] = {}
        for network in networks:
            if network.autocast and not network.checkpointing:
                self.forwards[network] = self._with_copies(network)

    @contextmanager
    def step(self) -> Iterator[None]:
        if self.copies:
            with torch.no_grad():
                torch._foreach_copy_(self.copies, self.weights)
        with super().step():
            yield

    def after_backward(self) -> None:
        """Gradients add up in float32, as under autocast."""
        narrow, wide, sums, terms = [], [], [], []
        for weight, copy in zip(self.weights, self.copies, strict=True):
            if copy.grad is None:
                continue
            if weight.grad is None:
                weight.grad = place = torch.empty_like(weight)
            else:
                if weight not in self.widened:
                    self.widened[weight] = torch.empty_like(weight)
                sums.append(weight.grad)
                terms.append(place := self.widened[weight])
            narrow.append(copy.grad)
            wide.append(place)
            copy.grad = None
        if wide:
            torch._foreach_copy_(wide, narrow)
        if sums:
            torch._foreach_add_(sums, terms)

    def _with_copies(self, network: Segmenter) -> Callable[..., Any]:
        parts = [part for part in (network.backbone, network.head) if type(part) in KINDS.values()]
        layers = [layer for part in parts for layer in part.modules() if type(layer) in CAST_BY_AUTOCAST]
        slots: list[tuple[dict[str, Any], str, Tensor, Tensor]] = []
        for layer in layers:
            for name, weight in layer.named_parameters(recurse=False):
                copy = torch.empty_like(weight, dtype=network.autocast, requires_grad=weight.requires_grad)
                slots.append((layer._parameters, name, weight, copy))
                self.weights.append(weight)
                self.copies.append(copy)
        plain_forward = network.forward

        def forward(images: Tensor) -> Any:
            for parameters, name, _, copy in slots:
                parameters[name] = copy
            try:
                return plain_forward(images)
            finally:
                for parameters, name, weight, _ in slots:
                    parameters[name] = weight

        return forward
