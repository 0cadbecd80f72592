"""Turning sections of a config into objects. A section's keys and defaults are its object's parameters."""

import json
import pkgutil
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from uda_seg.errors import UserError, parameters_of, require_keys

TARGET = "_target_"


def target_of(section: str, node: Mapping[str, Any]) -> Any:
    try:
        return pkgutil.resolve_name(node[TARGET])
    except (KeyError, ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{section}.{TARGET}={node.get(TARGET)} cannot be imported ({error}). Give its full path."
        ) from error


def completed(section: str, node: Any, *targets: Callable[..., object], given: tuple[str, ...] = ()) -> dict[str, Any]:
    """The section with the defaults of its `targets` filled in, but for the parameters that are `given` otherwise."""
    if not isinstance(node, Mapping):
        raise UserError(f"{section}={node} must be a section. Set its keys, as in {section}.KEY=VALUE.")
    parameters = {name: each for target in targets for name, each in parameters_of(target).items() if name not in given}
    require_keys(section, node.keys() - {TARGET}, parameters)
    defaults = {name: each.default for name, each in parameters.items() if _is_plain(each.default)}
    for key, value in node.items():
        _require_type(f"{section}.{key}", value, parameters.get(key))
    return dict(node) | {key: value for key, value in json.loads(json.dumps(defaults)).items() if key not in node}


def build(section: str, node: Mapping[str, Any], target: Callable[..., Any] | None = None, /, **offered: object) -> Any:
    """Calls the target with the keys of the section that it takes, and with those of `offered` that it asks for."""
    target = target or target_of(section, node)
    parameters = parameters_of(target)
    arguments = {key: value for key, value in {**node, **offered}.items() if key in parameters}
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is Parameter.empty:
            raise UserError(f"{section}.{name} is not set. Pass {section}.{name}=VALUE.")
    return target(**arguments)


def _is_plain(value: object) -> bool:
    return (
        all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, str | int | float | None)
    )


def _require_type(key: str, value: object, parameter: Parameter | None) -> None:
    """So that `flip=no`, which is text, is not taken for true."""
    kinds = {
        bool: ("true or false", (bool,)),
        int: ("a whole number", (int,)),
        float: ("a number", (int, float)),
    }
    if parameter and parameter.annotation in kinds:
        wanted, types = kinds[parameter.annotation]
        if type(value) not in types:
            raise UserError(f"{key}={value} must be {wanted}.")
