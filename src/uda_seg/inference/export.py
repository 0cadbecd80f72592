"""One ONNX file that does what `Predictor.predict(images, tile=False)` does."""

import json
import logging
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from uda_seg.data.formats.images import MAX_ASPECT
from uda_seg.errors import UserError
from uda_seg.files import atomic, refuse_existing
from uda_seg.inference.predictor import Member, Predictor
from uda_seg.ops.resize import bilinear

if TYPE_CHECKING:
    import onnx

OPSET = 20
LEAST_AGREEMENT = 0.999

# `whole_size` has a default, so a caller passes it only with a tile: it is the size of the tile's image.
FRAME = """
<ir_version: 10, opset_import: ["" : {opset}]>
uda_seg (uint8[N, 3, H, W] images, int64[2] whole_size = {{0, 0}}) => (int64[N, H, W] classes)
<int64[1] one = {{1}}, float low = {{0}}, float high = {{255}}> {{
    size = Shape <start = 2> (images)
    whole = Max(size, whole_size)
    {working}
    product = Mul(size, working)
    quotient = Div(product, whole)
    fitted = Max(quotient, one)
    floats = Cast <to = 1> (images)
    leading = Shape <end = 2> (images)
    fitted_shape = Concat <axis = 0> (leading, fitted)
    resized = Resize <mode = "{mode}", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1>
        (floats, , , fitted_shape)
    pixels = Clip(resized, low, high)
    scores = Network(pixels)
    planes = Shape <end = 2> (scores)
    full_shape = Concat <axis = 0> (planes, size)
    full = Resize <mode = "linear", coordinate_transformation_mode = "{alignment}"> (scores, , , full_shape)
    classes = ArgMax <axis = 1, keepdims = 0> (full)
}}
"""
SHORT_SIDE = """
    side = Constant <value_ints = [{}]> ()
    aspect = Constant <value_ints = [{}]> ()
    shortest = ReduceMin(whole)
    longest = ReduceMax(whole)
    bound = Div(longest, aspect)
    short = Max(shortest, bound)
    scaled = Mul(whole, side)
    rounded = Div(scaled, short)
    working = Max(rounded, one)
"""


@dataclass(frozen=True)
class Trial:
    """ONNX Runtime against the Predictor, on one size of image."""

    size: tuple[int, int]
    agreement: float
    seconds: float


def export_onnx(predictor: Predictor, output: str | Path, overwrite: bool = False) -> list[Trial]:
    """Writes the file only if ONNX Runtime agrees with the Predictor, which must be on the CPU in float32."""
    import onnxruntime

    refuse_existing([Path(output)], overwrite)
    if len(predictor.members) > 1:
        raise UserError("An ensemble cannot be exported as one file. Give one checkpoint.")
    if predictor.device.type != "cpu" or predictor.members[0].model.autocast:
        raise UserError("Export needs the model on the CPU in float32. Load it with uda_seg.load(path, 'cpu').")
    content = _framed(predictor.members[0]).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    trials = [_try(session, predictor, size) for size in ((480, 640), (301, 227))]
    if (worst := min(trial.agreement for trial in trials)) < LEAST_AGREEMENT:
        raise UserError(
            f"ONNX Runtime agrees with this model on only {worst:.2%} of pixels, so {output} was not written."
        )
    with atomic(Path(output)) as file:
        file.write(content)
    return trials


def _framed(member: Member) -> "onnx.ModelProto":
    """The network, with the resizing before it and the arg-max after it."""
    import onnx

    framing = member.framing
    match framing.size:
        case int(side):
            working = SHORT_SIDE.format(side, MAX_ASPECT)
        case (height, width):
            working = f"working = Constant <value_ints = [{height}, {width}]> ()"
        case _:
            working = "working = Identity(whole)"
    mode, alignment = (
        framing.resample.removeprefix("bi"),
        "align_corners" if member.model.align_corners else "half_pixel",
    )
    model = onnx.parser.parse_model(FRAME.format(opset=OPSET, working=working, mode=mode, alignment=alignment))
    network = onnx.compose.add_prefix_graph(_network(member).graph, "net/", rename_inputs=False, rename_outputs=False)
    nodes = [part for node in model.graph.node for part in (network.node if node.op_type == "Network" else [node])]
    for node in network.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of the exporting machine
    weights = [*model.graph.initializer, *network.initializer]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "uda_seg", model.graph.input, model.graph.output, weights))
    notes = {"classes": member.model.classes, "size": framing.size, "tile": framing.tile}
    onnx.helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items()})
    return model


def _network(member: Member) -> "onnx.ModelProto":
    example, dynamic = torch.zeros(2, 3, 250, 331), dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            member,
            (example,),
            input_names=["pixels"],
            output_names=["scores"],
            dynamic_shapes=[dynamic],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _try(session: Any, predictor: Predictor, size: tuple[int, int]) -> Trial:
    blobs = torch.rand(1, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    images = (255 * bilinear(blobs, size, align_corners=False)).to(torch.uint8)
    session.run(None, {"images": images.numpy()})
    start = time.perf_counter()
    [classes] = session.run(None, {"images": images.numpy()})
    seconds = time.perf_counter() - start
    return Trial(size, float(np.mean(classes == predictor.predict(images, tile=False).numpy())), seconds)
