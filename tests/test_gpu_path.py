"""What a GPU needs, as far as a CPU can show it."""

import copy
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from lightning import Trainer
from lightning_utilities import apply_to_collection
from torch._dynamo.utils import counters
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import uda_seg
from uda_seg import Method, UserError, fit
from uda_seg.config.schema import TrainerConfig
from uda_seg.data.synthetic import CLASSES
from uda_seg.methods.acceleration import CastOnce
from uda_seg.models.segmenter import model_presets
from uda_seg.ops.draws import Draws
from uda_seg.training.launch import placement
from uda_seg.training.sizing import resolve_auto

from .helpers import METHODS, assert_same_updates, config_of, method_keys, street_images, tiny

needs_cuda_build = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="fake CUDA tensors need a CUDA build")
EFFICIENTNET = {"kind": "timm", "name": "test_efficientnet", "levels": 2}


class Done(Exception):
    pass


class Operators(TorchDispatchMode):
    """Lists the operators, and refuses a copy that would make the host wait."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.seen.append(operator)
        if operator is torch.ops.aten._to_copy.default and result.device != args[0].device:
            assert result.is_cuda and kwargs.get("non_blocking"), "a blocking copy"
        return result


@pytest.fixture
def fake_cuda(monkeypatch):
    """Its context gives a function that moves things to a GPU that is not there. Reading a value then raises."""

    def faked(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")

    def move(value):
        if not isinstance(value, torch.nn.Module):
            return apply_to_collection(value, torch.Tensor, faked)
        for module in value.modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                module._parameters[name] = torch.nn.Parameter(faked(parameter), parameter.requires_grad)
            for name, buffer in list(module.named_buffers(recurse=False)):
                module._buffers[name] = faked(buffer)
        return value

    @contextmanager
    def enter():
        with FakeTensorMode(), monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
            patch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
            patch.setattr("torch.cuda.is_bf16_supported", lambda *_, **__: True)
            patch.setattr("torch.cuda.is_available", lambda: True)
            yield move

    return enter


@needs_cuda_build
@pytest.mark.parametrize("name", METHODS)
def test_a_step_stays_on_the_gpu_and_never_waits_for_it(streets, trained, tmp_path, monkeypatch, fake_cuda, name):
    def step(method, batch):
        with fake_cuda() as move:
            move(method)._device = torch.device("cuda", 0)
            for network in method._networks:
                network.autocast = torch.bfloat16
            method.draws = Draws(batch.seed, method.trainer.max_steps - 1, range(2), method.device)
            batch, acceleration = move(batch), CastOnce(method._networks)
            with Operators(), acceleration.step():
                losses = [loss for each in method.all_losses(batch) for loss in each.values()]
            with Operators():
                method.after_step()
        assert losses and all(loss.is_cuda and loss.dtype == torch.float32 for loss in losses)
        raise Done

    keys = method_keys(name, trained, streets, tmp_path / "labels")
    monkeypatch.setattr(Method, "training_step", step)
    with mock.patch.object(Trainer, "_teardown"), pytest.raises(Done):
        fit(*tiny(streets, "run", *keys, "method.dice=1"))


@needs_cuda_build
def test_prediction_stays_on_the_gpu(trained, streets, fake_cuda):
    predictor, images = uda_seg.load([trained, trained], "cpu"), street_images(streets)
    with fake_cuda() as move:
        predictor, images = move(predictor), move(images)
        with Operators():
            labels, confidence = predictor.segment(images, tile=64, confidence=True)
    assert labels.is_cuda and confidence.is_cuda and labels.shape == (len(images), *images.shape[2:])


def test_casting_once_gives_autocasts_gradients_with_fewer_casts():
    model = uda_seg.build_model("tiny", CLASSES)
    model.autocast, batches = torch.bfloat16, 255 * torch.rand(2, 2, 3, 32, 32)
    plain, acceleration = copy.deepcopy(model), CastOnce([model])
    with Operators() as before:
        for images in batches:
            plain(images).logits.square().mean().backward()
    with Operators() as after, acceleration.step():
        for images in batches:
            model(images).logits.square().mean().backward()
            acceleration.after_backward()
    gradients = [{name: each.grad for name, each in network.named_parameters()} for network in (model, plain)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    casts = [each.seen.count(torch.ops.aten._to_copy.default) for each in (after, before)]
    assert casts[0] < casts[1] / 3 and "forward" not in vars(model)


def test_sgd_has_no_stray_momentum_after_float16_skips_its_first_step(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **options: torch.full_like(tensor, torch.nan, **options))
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = uda_seg.Optimization("sgd", 0.1, head_scale=1, weight_decay=0).build([("weight", weight)])
    scaler = torch.amp.GradScaler("cpu")
    for gradient in (torch.inf, 2.0):
        optimizer.zero_grad()
        scaler.scale((gradient * weight).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.tolist() == pytest.approx([0.8] * 3)


def test_synchronised_norms_keep_timms_activations_and_torchs_gradients():
    plain = uda_seg.build_model("tiny", CLASSES, backbone=EFFICIENTNET).double()
    synchronised, images = uda_seg.SyncBatchNorm().apply(copy.deepcopy(plain)), 255 * torch.rand(2, 3, 64, 64).double()
    assert any("forward" in vars(module) and hasattr(module, "act") for module in synchronised.modules())
    states = []
    for model in (plain, synchronised):
        (logits := model(images).logits).square().mean().backward()
        states.append([logits, model.state_dict(), [each.grad for each in model.parameters()]])
    torch.testing.assert_close(*states)


def test_torchs_own_converter_is_refused_where_it_would_change_the_network():
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(uda_seg.build_model("tiny", CLASSES, backbone=EFFICIENTNET))
    with pytest.raises(UserError, match=r"uda_seg\.SyncBatchNorm"):
        uda_seg.SourceOnly(model).on_train_start()


def test_a_model_of_one_input_size_is_refused_at_the_start_or_scored_at_that_size(streets, tmp_path):
    swin = "model.backbone={name:swin_tiny_patch4_window7_224,options:{img_size:64,embed_dim:12,depths:[1,1,1,1]}}"
    keys = tiny(streets, "run", swin, "crop=[64,64]", "trainer.max_steps=1")
    with pytest.raises(UserError, match=r"test\.size=\[64,64\]"):
        fit(*keys)
    assert not (tmp_path / "run").exists()
    assert fit(*keys, "test.size=[64,64]")["miou"] is not None


def test_a_deterministic_transformer_needs_no_bicubic_backward():
    options = {"depth": 1, "embed_dim": 24, "num_heads": 2}
    model = uda_seg.build_model(
        "dinov2_s", CLASSES, pretrained=False, backbone=model_presets()["dinov2_s"]["backbone"] | {"options": options}
    )
    images, found = 255 * torch.rand(1, 3, 56, 84), {}
    for deterministic in (False, True):
        torch.use_deterministic_algorithms(deterministic)
        try:
            with Operators() as operators:
                [gradient] = torch.autograd.grad(model(images).logits.square().mean(), model.backbone.net.pos_embed)
        finally:
            torch.use_deterministic_algorithms(False)
        found[deterministic] = gradient
        assert any("bicubic" in str(each) and "backward" in str(each) for each in operators.seen) != deterministic
    assert (found[True] - found[False]).norm() < 1e-4 * found[False].norm()


def test_loader_workers_fit_the_cpus_that_the_job_may_use(monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda **_: 128)
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    workers = []
    for cpus, ranks in ((1, 1), (16, 4), (128, 1)):
        monkeypatch.setattr("os.sched_getaffinity", lambda _, cpus=cpus: set(range(cpus)))
        monkeypatch.setattr("uda_seg.distributed.world_size", lambda ranks=ranks: ranks)
        workers.append(resolve_auto(config_of("experiment=dacs_gta"), torch.device("cuda")).workers)
    assert workers == [1, 3, 8]


def test_a_batch_script_without_srun_waits_for_no_other_task(monkeypatch):
    for name, value in {
        "SLURM_NTASKS": "4",
        "SLURM_PROCID": "0",
        "SLURM_NTASKS_PER_NODE": "4",
        "ENVIRONMENT": "BATCH",
    }.items():
        monkeypatch.setenv(name, value)
    assert placement(TrainerConfig(accelerator="cpu"))["num_nodes"] == 1
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    assert placement(TrainerConfig(accelerator="cpu"))["num_nodes"] == 4


@pytest.fixture
def traced(monkeypatch):
    """Has torch.compile trace and differentiate as it does for a GPU, but generate no code."""
    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, mode=None, **options: compile(function, backend="aot_eager", **options)
    )
    torch.compiler.reset()
    counters.clear()
    yield
    torch.compiler.reset()


@pytest.mark.slow
def test_a_compiled_run_traces_once_and_equals_an_eager_one(streets, trained, monkeypatch, traced):
    keys = "method=dap", "prior=one_hot", "method.dice=1", "optimizer=sgd", "optimizer.lr=0.01", f"init={trained}"
    fit(*tiny(streets, "eager", *keys, "crop=[64,64]"))
    graphs, step = [], Method.training_step
    monkeypatch.setattr(
        Method,
        "training_step",
        lambda method, batch: step(method, batch) or graphs.append(counters["stats"]["unique_graphs"]),
    )
    fit(*tiny(streets, "compiled", *keys, "crop=[64,64]", "trainer.compile=true"))
    assert not counters["graph_break"] and graphs[0] >= 5 and graphs == graphs[:1] * 4
    assert_same_updates("eager", "compiled", trained)


SHALLOW = {
    "deeplabv2_r101": {"blocks": [1] * 4},
    "proda_r101": {"blocks": [1] * 4},
    "fcn8s_vgg16": {"hidden": 8},
    "dinov2_s": {"options": {"depth": 1}},
    "dinov2_s_detail": {"options": {"depth": 1}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHALLOW)
def test_each_kind_of_model_compiles_to_one_graph(name, traced):
    model = uda_seg.build_model(
        name, CLASSES, pretrained=False, backbone=model_presets()[name]["backbone"] | SHALLOW[name]
    )
    compiled = torch.compile(model.forward, fullgraph=True, dynamic=False)
    for images in 255 * torch.rand(2, 2, 3, 56, 56):
        logits = []
        for forward in (model, compiled):
            torch.manual_seed(0)
            logits.append(forward(images).logits)
        torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)
    assert counters["stats"]["unique_graphs"] == 1
