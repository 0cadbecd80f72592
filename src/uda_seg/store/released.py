"""Turning the weights that FDA's, DACS's and ProDA's authors released into checkpoints."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uda_seg.data.classes import CITYSCAPES
from uda_seg.errors import UserError, abridge, require_choice
from uda_seg.models.segmenter import Segmenter, build_model
from uda_seg.models.weights import load_strictly, read_tensors, state_dict_in
from uda_seg.store.framing import Framing

State = dict[str, Tensor]
CAFFE = {"mean": [122.67891434, 116.66876762, 104.00698793], "std": [1.0] * 3, "pretrained": False}
SYNTHIA = [name for name in CITYSCAPES if name not in ("terrain", "truck", "train")]
VGG_LAYERS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
VGG_NAMES = [f"conv{block}_{n + 1}" for block, count in enumerate((2, 2, 3, 3, 3), 1) for n in range(count)]
PRODA_NAMES = {
    r"layer5\.conv2d_list\.": "head.branches.",
    r"layer5\.bottleneck\.0\.se\.": "head.gate.",
    r"layer5\.bottleneck\.1\.": "head.embed.0.",
    r"layer5\.bottleneck\.2\.": "head.embed.1.",
    r"layer5\.head\.1\.": "head.classify.",
    r"bn_pretrain\.": "head.norm.",
}
TRUNK = {r"(conv1|bn1|layer[1-4])\.": r"backbone.\1."}


def convert(path: Path, format: str) -> tuple[Segmenter, Framing]:
    require_choice("format", format, READERS)
    # ProDA stores its score as a NumPy scalar, under the module name that NumPy 1 or 2 gave it.
    scalar: Any = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [
        scalar,
        (scalar, "numpy.core.multiarray.scalar"),
        np.dtype,
        np.dtypes.Float64DType,
        np.dtypes.Float32DType,
    ]
    with torch.serialization.safe_globals(allowed):
        content = read_tensors(path)
    model, state, framing = READERS[format](content, path)
    load_strictly(model, state, path)
    return model.eval(), framing


def _fda(content: Any, path: Path) -> tuple[Segmenter, State, Framing]:
    if isinstance(content, Mapping) and "model" in content:
        raise UserError(f"{path} has the keys {abridge(list(content))}, as DACS's files do. Pass format=dacs.")
    state, framing = state_dict_in(content, path), Framing((576, 1344), "bicubic", "probabilities")
    if "conv1_1.weight" not in state:
        return build_model("deeplabv2_r101", list(CITYSCAPES), **CAFFE), _deeplab(state, branches=4), framing
    names = {rf"{name}\.": f"backbone.features.{index}." for name, index in zip(VGG_NAMES, VGG_LAYERS, strict=True)}
    trained = {key: value for key, value in state.items() if not key.startswith("upscore")}  # those are fixed kernels
    state = _renamed(trained, names | {r"(fc[67])\.": r"backbone.\1.", "score_": "head.score_"})
    return (
        build_model("fcn8s_vgg16", list(CITYSCAPES), **CAFFE),
        _for_rgb(state, "backbone.features.0.weight"),
        framing,
    )


def _dacs(content: Any, path: Path) -> tuple[Segmenter, State, Framing]:
    state = _deeplab(state_dict_in(content, path), branches=2)  # the other two were never trained
    return (
        build_model("deeplabv2_r101_dacs", list(CITYSCAPES), **CAFFE),
        state,
        Framing((512, 1024), "bilinear"),
    )


def _proda(content: Any, path: Path) -> tuple[Segmenter, State, Framing]:
    if isinstance(content, Mapping) and "ResNet101" in content:
        content = content["ResNet101"].get("model_state")
    state = _renamed(state_dict_in(content, path), PRODA_NAMES | TRUNK)
    classes = SYNTHIA if len(state.get("head.classify.weight", ())) == len(SYNTHIA) else list(CITYSCAPES)
    name = "proda_r101_student" if "head.norm.weight" in state else "proda_r101"
    model = build_model(name, classes, mean=[0.0] * 3, std=[255.0] * 3, pretrained=False)
    return model, state, Framing((1024, 2048), "bilinear")


def _deeplab(state: State, branches: int) -> State:
    state = _for_rgb(_renamed(state, TRUNK), "backbone.conv1.weight")
    for kind in ("weight", "bias"):
        keys = [f"layer5.conv2d_list.{branch}.{kind}" for branch in range(4)]
        if all(key in state for key in keys):
            state[f"head.{kind}"] = torch.stack([state.pop(key) for key in keys][:branches])
    return state


def _renamed(state: State, names: Mapping[str, str]) -> State:
    def rename(key: str) -> str:
        return next((re.sub(old, new, key, count=1) for old, new in names.items() if re.match(old, key)), key)

    return {rename(key): value for key, value in state.items()}


def _for_rgb(state: State, first: str) -> State:
    """These networks read BGR, so the input channels of their first convolution are reversed."""
    return {key: value.flip(1) if key == first else value for key, value in state.items()}


READERS: dict[str, Callable[[Any, Path], tuple[Segmenter, State, Framing]]] = {
    "fda": _fda,
    "dacs": _dacs,
    "proda": _proda,
}
