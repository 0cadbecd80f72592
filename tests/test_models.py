"""One contract for every model in the registry, and the loading of weights."""

import copy

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file

import uda_seg
from uda_seg import Framing, UserError, build_model
from uda_seg.data.synthetic import CLASSES
from uda_seg.models.deeplab import ASPP, DilatedResNet
from uda_seg.models.light_heads import DetailHead
from uda_seg.models.segmenter import model_presets
from uda_seg.store import checkpoint

from .helpers import street_images

SMALL = ("tiny", "resnet18")
MODELS = [pytest.param(name, marks=[] if name in SMALL else pytest.mark.slow) for name in sorted(model_presets())]


@pytest.fixture(scope="class", params=MODELS)
def model(request, streets):
    """With running statistics that fit the images, so that its predictions vary as a trained model's do."""
    torch.manual_seed(0)
    model = build_model(request.param, CLASSES, pretrained=False)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            if name.endswith("bn3"):  # 33 random blocks at full strength amplify rounding as no trained ones do
                torch.nn.init.constant_(module.weight, 0.2)
        elif isinstance(module, torch.nn.Conv2d) and request.param == "fcn8s_vgg16":
            torch.nn.init.kaiming_normal_(module.weight)
    with torch.no_grad():
        model(street_images(streets)[:2])
    return model.eval()


class TestContract:
    def test_outputs_fit_the_declared_widths_at_any_size(self, model):
        with torch.no_grad():
            logits, features, embedding = model(torch.zeros(2, 3, 45, 67, dtype=torch.uint8))
        assert (logits.shape[:2], logits.dtype) == ((2, len(CLASSES)), torch.float32)
        assert (features.shape[1], embedding.shape[1]) == (model.backbone.channels[-1], model.head.width)

    def test_checkpointing_changes_no_gradient_or_statistic(self, model, streets):
        results = []
        for recompute in (False, True):
            twin = copy.deepcopy(model).train()
            for module in twin.modules():
                module.momentum = 0.1
            if recompute:
                twin.backbone.save_memory()
            torch.manual_seed(0)
            loss = twin(street_images(streets)[:2, :, :42, :56]).logits.square().mean()
            with twin.holding_statistics():
                loss.backward()
            gradients = [each.grad.norm() for each in twin.parameters() if each.grad is not None]
            assert all(each.grad is not None for each in twin.head.parameters()) and len(gradients) > len(
                list(twin.head.parameters())
            )
            results.append([gradients, [each for each in twin.buffers() if each.is_floating_point()]])
        torch.testing.assert_close(*results)

    def test_its_layers_hold_each_parameter_once(self, model):
        assert sorted(id(each) for layer in model.backbone.layers() for each in layer) == sorted(
            map(id, model.backbone.parameters())
        )

    def test_a_checkpoint_stands_alone_and_exports(self, model, streets, tmp_path):
        checkpoint.write(tmp_path / "a.ckpt", checkpoint.weights_only(model, Framing(size=70)))
        predictor, images = uda_seg.load("a.ckpt", "cpu"), street_images(streets)[:3]
        with torch.no_grad():
            wanted = model(images).logits
        assert (predictor.members[0].model(images).logits - wanted).abs().max() < 1e-3 * wanted.abs().max()

        uda_seg.export_onnx(predictor, "a.onnx")
        session = onnxruntime.InferenceSession("a.onnx")
        for batch in (images, images[:1, :, 10:61, 5:42].contiguous()):
            [classes] = session.run(None, {"images": batch.numpy()})
            assert len(np.unique(classes)) > 1
            assert (classes == predictor.predict(batch, tile=False).numpy()).mean() >= 0.999


@pytest.mark.parametrize(
    ("name", "parameters", "trainable"),
    [("deeplabv2_r101", 43_901_068, 43_795_724), ("proda_r101_student", 65_067_664, 65_067_664)],
)
def test_the_papers_networks_have_the_papers_sizes(name, parameters, trainable):
    with torch.device("meta"):
        model = build_model(name, range(19), pretrained=False)
        sizes = [model(torch.zeros(1, 3, *size)).logits.shape[2:] for size in ((512, 512), (576, 1344))]
    assert sum(each.numel() for each in model.parameters()) == parameters
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == trainable
    assert sizes == [(65, 65), (73, 169)]


def test_the_detail_head_sees_a_thin_line_and_hardly_the_exposure():
    head, features, grey = DetailHead([16], 3), torch.randn(1, 16, 4, 4), torch.full((1, 3, 56, 56), 200.0)
    lined = grey.index_fill(3, torch.tensor([20]), 100)
    plain, bright, dark = (head([pixels, features])[0] for pixels in (grey, lined, 0.6 * lined))
    assert (bright - plain).abs().mean((0, 1, 2)).argmax().item() == pytest.approx(20 / 56 * 32, abs=2)
    assert (dark - bright).norm() < 0.1 * (bright - plain).norm()


def test_the_shifted_aspp_equals_dilated_convolutions():
    head, features = ASPP([8], 3).double(), torch.randn(2, 8, 30, 9, dtype=torch.float64, requires_grad=True)
    torch.nn.init.normal_(head.bias)
    wanted = sum(
        F.conv2d(features, w, b, 1, rate, rate) for w, b, rate in zip(head.weight, head.bias, head.rates, strict=True)
    )
    results = [(y, torch.autograd.grad(y.sin().sum(), [features, head.weight])) for y in (head([features])[0], wanted)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "name", ["test_convnext", "test_efficientnet", "test_vit", "test_byobnet", "vit_tiny_patch16_224"]
)
def test_timm_backbones_work_by_name_at_any_size(name):
    model = build_model("timm", CLASSES, backbone={"kind": "timm", "name": name, "levels": 2}, pretrained=False)
    assert model(torch.zeros(2, 3, 70, 100)).logits.shape[:2] == (2, len(CLASSES))


def test_local_weights_load_strictly(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "whole.safetensors")
    model = build_model("tiny", CLASSES, pretrained="whole.safetensors")
    torch.testing.assert_close(model.backbone.net.layer2[0].conv1.weight, state["layer2.0.conv1.weight"])
    del state["layer2.0.conv1.weight"]
    torch.save(state, "part.pth")
    with pytest.raises(UserError, match=r"part\.pth.*layer2\.0\.conv1\.weight"):
        build_model("tiny", CLASSES, pretrained="part.pth")
    with pytest.raises(UserError, match="not a file"):
        build_model("tiny", CLASSES, pretrained="absent.pth")


def test_deeplab_takes_torchvisions_weights():
    state = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1] * 4).state_dict()
    torch.save({"state_dict": state}, "small.pth")
    options = {"backbone": {"kind": "dilated_resnet", "blocks": [1] * 4}, "pretrained": "small.pth"}
    torch.testing.assert_close(
        build_model("deeplabv2_r101", CLASSES, **options).backbone.layer4[0].conv2.weight,
        state["layer4.0.conv2.weight"],
    )
    with pytest.raises(UserError, match=r"Missing: layer1\.1"):
        build_model("deeplabv2_r101", CLASSES, pretrained="small.pth")


def test_an_unreachable_hub_never_means_a_random_start(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: open("/no/network"))  # noqa: PTH123, SIM115
    with pytest.raises(UserError, match="uda-seg download"):
        build_model("resnet18", CLASSES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "name"), [("resnet18", "resnet18.a1_in1k"), ("dinov2_s", "vit_small_patch14_dinov2.lvd142m")]
)
def test_the_hubs_weights_are_timms(preset, name):
    wanted = timm.create_model(name, pretrained=True, num_classes=0).state_dict()
    torch.testing.assert_close(build_model(preset, CLASSES).backbone.net.state_dict(), wanted, rtol=0, atol=0)


def test_a_checkpoint_cannot_name_just_any_callable():
    with pytest.raises(UserError, match=r"not a uda_seg\.Backbone"):
        build_model("tiny", CLASSES, backbone={"kind": "os.mkdir", "path": "intruded"})


@pytest.mark.slow
def test_the_papers_backbones_take_the_hubs_files():
    trunk = DilatedResNet((3, 4, 6, 3), "hf://timm/resnet50.a1_in1k")
    wanted = timm.create_model("resnet50.a1_in1k", pretrained=True)
    torch.testing.assert_close(trunk.layer4[2].conv3.weight, wanted.layer4[2].conv3.weight)
