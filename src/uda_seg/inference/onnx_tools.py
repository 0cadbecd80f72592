"""The calls to torch's ONNX exporter and to ONNX Runtime."""

import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

OPSET = 20  # the first with Gelu; OpenCV crashes on the operators that stand for it in earlier ones
PROVIDERS = ["CPUExecutionProvider"]


def traced(
    module: nn.Module, example: Tensor, input: str, outputs: Sequence[str], free_axes: Sequence[int] = ()
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    free = dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (example,),
            input_names=[input],
            output_names=outputs,
            dynamic_shapes=[free] if free else None,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of the exporting machine
    return model


def open_session(model: bytes) -> Any:
    """An ONNX Runtime session on the CPU, with as many threads as torch has."""
    options = _quiet_options()
    options.intra_op_num_threads = torch.get_num_threads()
    return _runtime().InferenceSession(model, options, PROVIDERS)


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Works out all that does not depend on the input, such as a ViT's resized position embedding."""
    options = _quiet_options()
    options.graph_optimization_level = _runtime().GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        _runtime().InferenceSession(model.SerializeToString(), options, PROVIDERS)
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # ONNX Runtime lists its own domains, used or not
    folded.opset_import.extend(model.opset_import)
    return folded


def unshare_matrices(graph: onnx.GraphProto) -> None:
    """Gives each product its own copy of a constant left factor, without which OpenCV 4 refuses the file."""
    constants, taken = {each.name: each for each in graph.initializer}, set()
    for node in graph.node:
        if node.op_type != "MatMul" or (name := node.input[0]) not in constants:
            continue
        if name in taken:
            copy = graph.initializer.add()
            copy.CopyFrom(constants[name])
            node.input[0] = copy.name = f"{name}_for_{node.output[0]}"
        taken.add(name)


def _quiet_options() -> Any:
    options = _runtime().SessionOptions()
    options.log_severity_level = 3
    return options


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reports to Microsoft otherwise
    import onnxruntime

    return onnxruntime
