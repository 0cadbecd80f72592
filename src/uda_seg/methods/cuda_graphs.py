"""A network's passes as CUDA graphs: their hundreds of kernels are recorded once, and then launched by one call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.multiprocessing.reductions import StorageWeakRef

from uda_seg.models.segmenter import Output, Segmenter

MOST_RECORDINGS = 3  # of one network, as each keeps the memory of its activations


class Recording:
    """The forward and backward pass of a `function` of images, whose gradients go to `weights`."""

    def __init__(self, function: Callable[[Tensor], Output], images: Tensor, weights: Sequence[Tensor]) -> None:
        self.images = images.clone()
        self.lease: StorageWeakRef | None = None
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _capturing(self.forward):
            outputs = function(self.images)
        self.outputs = [each.detach() for each in outputs]
        self.incoming = [torch.empty_like(each) if each.requires_grad else None for each in outputs]
        if weights:
            with _capturing(self.backward, self.forward.pool()):
                self.gradients = _gradients(outputs, weights, self.incoming)

    @property
    def is_free(self) -> bool:
        """Whether no backward pass can still need its activations."""
        return self.lease is None or self.lease.expired()


class _Replay(torch.autograd.Function):
    """What it gives are copies, so that a later replay does not change them."""

    @staticmethod
    def forward(ctx: Any, recording: Recording, images: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        recording.images.copy_(images)
        recording.forward.replay()
        lease = torch.empty(1)  # autograd frees it together with the rest of the pass's graph
        ctx.save_for_backward(lease)
        ctx.recording, recording.lease = recording, StorageWeakRef(lease.untyped_storage())
        outputs = [each.clone() for each in recording.outputs]
        pairs = zip(outputs, recording.incoming, strict=True)
        ctx.mark_non_differentiable(*(each for each, place in pairs if place is None))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        recording, _ = ctx.recording, ctx.saved_tensors  # which refuses a graph that has been freed
        for place, gradient in zip(recording.incoming, incoming, strict=True):
            if place is not None:
                place.zero_() if gradient is None else place.copy_(gradient)
        recording.backward.replay()
        copies = iter(torch._foreach_mul([each for each in recording.gradients if each is not None], 1))
        return None, None, *(None if each is None else next(copies) for each in recording.gradients)


class GraphedForward:
    """Stands in for a network's `forward`. It runs that eagerly wherever a replay could give another result."""

    def __init__(self, network: Segmenter, forward: Callable[[Tensor], Output]) -> None:
        self.network, self.eager, self.modules = network, forward, list(network.modules())
        self.recordings: list[tuple[object, Recording]] = []

    def __call__(self, images: Tensor, eagerly: bool = False) -> Output:
        if eagerly or images.requires_grad or self._has_hooks():
            return self.eager(images)
        parameters = [each for module in self.modules for each in module._parameters.values() if each is not None]
        weights = [each for each in parameters if each.requires_grad and torch.is_grad_enabled()]
        weights = list(dict.fromkeys(weights))
        key = (
            images.shape,
            [module.training for module in self.modules],
            [each.data_ptr() for each in parameters],
            [id(each) for each in weights],
        )
        recording = next((each for own, each in self.recordings if own == key and each.is_free), None)
        if recording is None and len(self.recordings) < MOST_RECORDINGS:
            recording = self._record(images, weights)
            self.recordings.append((key, recording))
        return Output(*_Replay.apply(recording, images, *weights)) if recording else self.eager(images)

    def _has_hooks(self) -> bool:
        return any(
            module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
            for module in self.modules
        )

    def _record(self, images: Tensor, weights: Sequence[Tensor]) -> Recording:
        # Aliases of the weights, since autograd ties a weight to the stream that first used it.
        aliases = {each: each.detach().requires_grad_() for each in weights}
        named = {name: aliases[each] for name, each in self.network.named_parameters() if each in aliases}
        leaves, images = list(aliases.values()), images.to(self.network.mean.dtype)

        def run(images: Tensor, buffers: dict[str, Tensor] | None = None) -> Output:
            return functional_call(self.network, named | (buffers or {}), (images,), {"eagerly": True})

        # Autocast's cache would have the graph read casts that were made before it.
        with torch.autocast(images.device.type, enabled=False, cache_enabled=False):
            with torch.random.fork_rng([images.device] * images.is_cuda):  # a trial, to choose the kernels
                outputs = run(images, {name: each.clone() for name, each in self.network.named_buffers()})
                if leaves:
                    _gradients(outputs, leaves, [torch.zeros_like(each) for each in outputs])
                del outputs
            return Recording(run, images, leaves)


def _gradients(outputs: Output, weights: Sequence[Tensor], incoming: Sequence[Tensor | None]) -> Sequence[Any]:
    """The activations are kept, so that a method may differentiate a pass twice."""
    ends, starts = zip(*(pair for pair in zip(outputs, incoming, strict=True) if pair[0].requires_grad), strict=True)
    return torch.autograd.grad(ends, weights, starts, retain_graph=True, allow_unused=True)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any = None) -> Iterator[None]:
    """Other threads, such as the loader's, may go on using the device."""
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        yield
