"""The exported graphs, in the runtimes that users have."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import uda_seg
from uda_seg import Framing, Predictor, UserError, build_model
from uda_seg.inference import export
from uda_seg.inference.onnx_static import FixedSize
from uda_seg.store import checkpoint

from .helpers import street_images

# Those of ours that TensorRT 10 supports, by docs/operators.md of onnx/onnx-tensorrt.
TENSORRT = {"Add", "ArgMax", "Cast", "Clip", "Concat", "Conv", "ConvTranspose", "Div", "Gelu", "Gemm", "Log", "MatMul"}
TENSORRT |= {"LayerNormalization", "Max", "MaxPool", "Mul", "ReduceMean", "Relu", "Reshape", "Resize", "Slice"}
TENSORRT |= {"AveragePool", "Softmax", "Split", "Squeeze", "Sub", "Transpose"}
MOBILE = {"backbone": {"kind": "timm", "name": "mobilenetv4_conv_small", "levels": 4}}


def in_opencv(path, images):
    net = cv2.dnn.readNetFromONNX(path)
    net.setInput(images)
    return net.forward("classes")


def in_openvino(path, images):
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return openvino.Core().compile_model(path, "CPU", settings)(images)["classes"]


def in_onnx_runtime(path, images):
    return onnxruntime.InferenceSession(path).run(["classes"], {"images": images})[0]


def assert_portable(predictor, images, /, **options):
    uda_seg.export_onnx(predictor, "static.onnx", shape=images.shape[2:], **options)
    wanted = predictor.predict(images).numpy()
    assert len(np.unique(wanted)) > 2
    for runtime in (in_onnx_runtime, in_opencv, in_openvino):
        assert (runtime("static.onnx", images.contiguous().numpy()) == wanted).mean() >= 0.999, runtime

    model = onnx.load("static.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node} <= TENSORRT
    assert [node.op_type for node in model.graph.node if "images" in node.input] == ["Cast"]  # uint8 goes no further
    for node in (node for node in model.graph.node if node.op_type == "Resize"):
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        assert settings["mode"] in (b"linear", b"nearest") and not settings.get("antialias")
    factors = [node.input[0] for node in model.graph.node if node.op_type == "MatMul"]
    constants = [name for name in factors if name in {each.name for each in model.graph.initializer}]
    assert len(set(constants)) == len(constants)  # as OpenCV 4 needs
    assert str(Path(uda_seg.__file__).parent).encode() not in Path("static.onnx").read_bytes()


def test_a_static_graph_runs_everywhere_and_gives_probabilities(trained, streets):
    predictor, images = uda_seg.load(trained, "cpu", size=72), street_images(streets)[:1]
    assert_portable(predictor, images, probabilities=True, images=[streets / "real/val/0000.png"])
    session = onnxruntime.InferenceSession("static.onnx")
    assert session.get_inputs()[0].shape == [1, 3, 96, 128]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(predictor.classes)
    [found] = session.run(["probabilities"], {"images": images.contiguous().numpy()})
    np.testing.assert_allclose(found, predictor.probabilities(images, (96, 128)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "keys"), [("timm", MOBILE), ("resnet18", {}), ("dinov2_s_detail", {})])
def test_the_real_models_run_everywhere(name, keys, streets):
    model, images = build_model(name, list("abcdef"), pretrained=False, **keys), street_images(streets)
    for module in model.modules():
        module.momentum = 1.0
    model.requires_grad_(False)(images)  # so that batch normalisation has statistics
    assert_portable(Predictor([(model.eval(), Framing(70))]), images[:1])


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    "framing", [Framing(), Framing(50), Framing(150, "bilinear"), Framing((96, 45), upsample="probabilities")]
)
def test_products_with_matrices_resize_as_the_predictor_does(trained, streets, framing, align_corners):
    model, images = checkpoint.restore(checkpoint.read(trained))[0], street_images(streets)[:1]
    model.requires_grad_(False).align_corners = align_corners
    predictor = Predictor([(model, framing)])
    _, probabilities = FixedSize(predictor.members[0], (96, 128), True)(images)
    torch.testing.assert_close(probabilities, predictor.probabilities(images, (96, 128)), atol=1e-4, rtol=0)


def test_a_graph_that_disagrees_on_the_given_images_is_not_written(trained, streets, monkeypatch):
    class Blind:
        def run(self, _, feed):
            return [np.zeros_like(feed["images"][:, 0])]

    predictor = uda_seg.load(trained, "cpu")
    monkeypatch.setattr(export, "_graph", lambda *_: b"")
    monkeypatch.setattr(export, "open_session", lambda _: Blind())
    with pytest.raises(UserError, match="agrees with this model on only"):
        uda_seg.export_onnx(predictor, "a.onnx", images=[streets / "real/val/0000.png"])
    assert not Path("a.onnx").exists()


@pytest.mark.slow
def test_the_cost_is_that_of_the_exported_file(trained):
    predictor = uda_seg.load(trained, "cpu")
    uda_seg.export_onnx(predictor, "a.onnx", shape=[48, 64])
    cost = export.export_cost(predictor, [48, 64])
    assert cost.megabytes == pytest.approx(Path("a.onnx").stat().st_size / 1e6, rel=0.01) and cost.seconds > 0
