"""The ONNX graph that takes any batch and any size of image."""

import onnx
import torch

from uda_seg.data.formats.images import MAX_ASPECT
from uda_seg.inference.onnx_tools import OPSET, traced
from uda_seg.inference.predictor import Member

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


def dynamic_graph(member: Member, probabilities: bool) -> onnx.ModelProto:
    """The network, with the resizing before it and the arg-max after it."""
    model, network = _frame(member), _network(member)
    frame = model.graph
    nodes: list[onnx.NodeProto] = []
    for node in frame.node:
        nodes += network.node if node.op_type == "Network" else [node]
    outputs = list(frame.output)
    if probabilities:
        operator = "Softmax" if member.framing.upsample == "logits" else "Identity"
        axis = " <axis = 1>" if operator == "Softmax" else ""
        nodes.append(onnx.parser.parse_node(f"probabilities = {operator}{axis} (full)"))
        shape: list[str | int] = ["N", len(member.model.classes), "H", "W"]
        outputs.append(onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, shape))
    weights = [*frame.initializer, *network.initializer]
    frame.CopyFrom(onnx.helper.make_graph(nodes, "uda_seg", frame.input, outputs, weights))
    return model


def _frame(member: Member) -> onnx.ModelProto:
    match member.framing.size:
        case int(side):
            working = SHORT_SIDE.format(side, MAX_ASPECT)
        case (height, width):
            working = f"working = Constant <value_ints = [{height}, {width}]> ()"
        case _:
            working = "working = Identity(whole)"
    mode = member.framing.resample.removeprefix("bi")
    alignment = "align_corners" if member.model.align_corners else "half_pixel"
    text = FRAME.format(opset=OPSET, working=working, mode=mode, alignment=alignment)
    return onnx.parser.parse_model(text)


def _network(member: Member) -> onnx.GraphProto:
    example = torch.zeros(2, 3, 250, 331)
    graph = traced(member, example, "pixels", ["scores"], free_axes=(0, 2, 3)).graph
    return onnx.compose.add_prefix_graph(graph, "net/", rename_inputs=False, rename_outputs=False)
