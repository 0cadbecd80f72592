"""A replayed network gives what an eager one does. A CPU stands in for a GPU by recording and repeating operators."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import uda_seg
from uda_seg.methods.acceleration import Acceleration
from uda_seg.methods.cuda_graphs import MOST_RECORDINGS


class Tape(TorchDispatchMode):
    """As a CUDA graph, it repeats the same operators on the same memory, and runs none of the Python around them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, result in self.calls:
                for place, value in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                    if isinstance(place, torch.Tensor):
                        place.data.copy_(value)

    def pool(self):
        return None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def networks(request, monkeypatch):
    """An eager network, and a copy that is replayed."""
    eager = uda_seg.build_model("tiny", ["a", "b", "c"]).to(request.param)
    eager.autocast = torch.bfloat16
    graphed = copy.deepcopy(eager)

    @contextmanager
    def capturing(tape, *_, **__):
        before = [each.clone() for each in graphed.buffers()]
        with tape:
            yield
        for buffer, value in zip(graphed.buffers(), before, strict=True):  # a real capture computes nothing
            buffer.data.copy_(value)

    if request.param == "cpu":
        monkeypatch.setattr("torch.cuda.CUDAGraph", Tape)
        monkeypatch.setattr("torch.cuda.graph", capturing)
    monkeypatch.setattr("torch.backends.cudnn.benchmark", False)
    torch.use_deterministic_algorithms(True)
    with Acceleration().with_graphs([graphed]).step():
        yield eager, graphed
    torch.use_deterministic_algorithms(False)


def images(network, seed, side=32):
    pixels = torch.randint(256, (2, 3, side, side), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)
    return pixels.to(network.mean.device)


def loss(network, seed, side=32):
    return network(images(network, seed, side)).logits.square().mean()


def descend(network):
    for each in network.parameters():
        if each.grad is not None:
            each.data.sub_(each.grad, alpha=0.1)
    network.zero_grad()


def steps_of_two_passes(network):
    with torch.autocast(network.mean.device.type, enabled=False):  # as in a Trainer, so that casts are cached
        loss(network, 0).backward()
        loss(network, 1).backward()
    descend(network)
    loss(network, 2).backward()
    loss(network, 3).backward()


def two_passes_before_one_backward(network):
    (loss(network, 0) + loss(network, 1)).backward()


def a_pass_without_a_backward(network):
    kept = [network(images(network, seed)).logits.detach() for seed in range(3)]
    loss(network, 3).backward()
    return kept


def one_pass_differentiated_twice(network):
    output = network(images(network, 0))
    output.features.float().mean().backward(retain_graph=True)
    loss(network, 1).backward()
    output.logits.square().mean().backward()


def modes_and_frozen_layers_that_change(network):
    loss(network, 0).backward()
    loss(network.eval(), 1).backward()
    network.backbone.requires_grad_(False)
    loss(network, 2).backward()


def many_sizes(network):
    for side in range(32, 32 + 8 * (MOST_RECORDINGS + 1), 8):
        loss(network, 0, side).backward()


def a_hook_and_a_gradient_for_the_images(network):
    pixels, seen = images(network, 0).float().requires_grad_(), []
    network(pixels).logits.square().mean().backward()
    loss(network, 1).backward()
    network.head.classify.register_forward_hook(lambda _, __, output: seen.append(output.detach()))
    loss(network, 2).backward()
    return pixels.grad, seen


@pytest.mark.parametrize(
    ("use", "recordings"),
    [
        (steps_of_two_passes, 1),
        (two_passes_before_one_backward, 2),
        (a_pass_without_a_backward, 1),
        (one_pass_differentiated_twice, 2),
        (modes_and_frozen_layers_that_change, 3),
        (many_sizes, MOST_RECORDINGS),
        (a_hook_and_a_gradient_for_the_images, 1),
    ],
)
def test_a_replay_gives_the_eager_outputs_gradients_and_statistics(networks, use, recordings):
    results = [(use(each), each.state_dict(), [weight.grad for weight in each.parameters()]) for each in networks]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert len(networks[1].forward.recordings) == recordings
