"""A method's arguments as plain values, so that its checkpoints load with `weights_only=True`."""

import pkgutil
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uda_seg.errors import UserError, signatures_of
from uda_seg.models.segmenter import Segmenter

CLASS, SHAPE = "_target_", "_shape_"


def described(value: Any) -> Any:
    """An object is its class, and those of its constructor's arguments that it keeps under their own names."""
    if isinstance(value, Path):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor):  # its values are in the state dict
        return {SHAPE: list(value.shape)}
    if isinstance(value, Mapping):
        return {str(name): described(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [described(each) for each in value]
    kind = {CLASS: f"{type(value).__module__}:{type(value).__qualname__}"}
    if isinstance(value, Segmenter):
        return kind | value.spec | value.training_options | {"pretrained": False}
    names = _parameter_names(type(value))
    return kind | {name: described(getattr(value, name)) for name in names if hasattr(value, name)}


def arguments_of(content: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a checkpoint's method, but for those that are `given`."""
    stored = {name: value for name, value in content.get("hyper_parameters", {}).items() if name not in given}
    if "model" not in {**stored, **given}:
        raise UserError(f"{content['path']} has no hyperparameters. Pass the method's, or use uda_seg.load.")
    model = given.get("model") or rebuilt(stored.pop("model"), "model")
    offered = {"classes": model.classes, "channels": model.backbone.channels[-1]}
    return {name: rebuilt(value, name, **offered) for name, value in stored.items()} | {"model": model, **given}


def rebuilt(value: Any, key: str, **offered: Any) -> Any:
    """The reverse. A checkpoint can name only modules and dataclasses, and no other callable."""
    if isinstance(value, list):
        return [rebuilt(each, key, **offered) for each in value]
    if not isinstance(value, Mapping):
        return value
    if SHAPE in value:
        return torch.zeros(value[SHAPE])
    arguments = {name: rebuilt(each, key, **offered) for name, each in value.items() if name != CLASS}
    if CLASS not in value:
        return arguments
    refusal = UserError(f"{value[CLASS]} cannot be rebuilt from the checkpoint. Pass {key}= to load_from_checkpoint.")
    try:
        kind = pkgutil.resolve_name(value[CLASS])
    except (ImportError, AttributeError, ValueError) as error:
        raise refusal from error
    if not (isinstance(kind, type) and (issubclass(kind, nn.Module) or is_dataclass(kind))):
        raise refusal
    names = _parameter_names(kind)
    arguments = {name: each for name, each in offered.items() if name in names} | arguments
    if names - arguments.keys():
        raise refusal
    return kind(**arguments)


def _parameter_names(kind: type) -> set[str]:
    if not (issubclass(kind, nn.Module) or is_dataclass(kind)):
        return set()
    return {name for signature in signatures_of(kind) for name in signature}
