"""Checking a tree of plain values against the classes that it describes, and turning it into typed sections."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

import pydantic

from uda_seg.config.sections import REQUIRED, TARGET, Key, Part, below
from uda_seg.config.text import Unquoted
from uda_seg.errors import UnreadKey, UserError, suggest
from uda_seg.keys import FILLED

WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path", NoneType: "null"}


def complete(key: Key, node: Any, name: str = "") -> Any:
    """The tree with every key checked and every default filled in."""
    if key.holds_modules and isinstance(node, list):
        node = {str(each.get(TARGET)).rpartition(".")[2].lower(): each for each in node if isinstance(each, dict)}
    children = key.children(name, node)
    if children is None:
        return _checked_value(key, node, name)
    if node is None and NoneType in key.options and not (FILLED in key.marks or key.holds_modules):
        return None
    if not isinstance(node := node or {}, Mapping):
        raise UserError(f"{name}={node} must be a section. Set its keys, as in {name}.KEY=VALUE.")
    for child in node.keys() - children.keys() - {TARGET}:
        raise unread(key, node, name, child)
    if key.section is Any and not node.get(TARGET):
        return None

    result = {TARGET: node[TARGET]} if node.get(TARGET) else {}
    for child, child_key in children.items():
        if child in node:
            result[child] = complete(child_key, node[child], below(name, child))
        elif key.sparse:
            continue
        elif is_plain(child_key.default):
            result[child] = complete(child_key, json.loads(json.dumps(child_key.default)), below(name, child))
        elif child_key.section is not None:
            result[child] = complete(child_key, {}, below(name, child))
        elif child_key.default is REQUIRED:
            raise _not_set(below(name, child))
    return {child: value for child, value in result.items() if value is not None or not key.holds_modules}


def typed(key: Key, node: Any, name: str = "") -> Any:
    """A complete tree as dataclasses, and as Parts where an object needs more than its keys."""
    children = key.children(name, node)
    if children is None or node is None or key.sparse:
        return node
    values = {child: typed(children.get(child, Key()), value, below(name, child)) for child, value in node.items()}
    if key.holds_modules:
        return values
    target = key.target(name, node)
    return target(**values) if is_dataclass(target) and not key.is_lazy and TARGET not in node else Part(target, values)  # type: ignore[operator]


def plain(value: Any) -> Any:
    """The reverse of `typed`."""
    if isinstance(value, Part):
        return plain(value.keys)
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


class Entry(NamedTuple):
    name: str
    key: Key
    value: Any
    siblings: Mapping[str, Any]
    is_section: bool


def entries(key: Key, node: Mapping[str, Any], name: str = "") -> Iterator[Entry]:
    """Each section of a tree, followed by what it holds."""
    try:
        children = key.children(name, node) or {}
    except UserError:  # a stored config may name a package that is not installed here
        children = {}
    for child, value in node.items():
        child_key, child_name = children.get(child, Key()), below(name, child)
        is_section = isinstance(value, Mapping) and (child_key.holds_modules or not child_key.is_map)
        yield Entry(child_name, child_key, value, node, is_section)
        if is_section:
            yield from entries(child_key, value, child_name)


def unread(key: Key, node: Any, section: str, child: str) -> UnreadKey:
    if known := key.children(section, node):
        return UnreadKey(below(section, child), suggest(str(child), known))
    how = f"{section}.{TARGET}=CLASS" if "." in section else f"{section}=NAME"
    return UnreadKey(below(section, child), f"There is no {section}; choose one with {how}.")


def is_plain(value: object) -> bool:
    return all(map(is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, str | int | float | None)


def _checked_value(key: Key, value: Any, name: str) -> Any:
    value = _read(value, key)
    if key.default is REQUIRED and key.annotation is not Any and value in (None, "", []):
        raise _not_set(name)
    try:
        _adapter(key.annotation).validate_json(json.dumps(value), strict=True)
    except pydantic.ValidationError as error:
        raise UserError(f"{name}={value} must be {_in_words(key)}.") from error
    return value


def _read(value: Any, key: Key) -> Any:
    """What was typed without quotes is text if the key takes text, and a path's `~` is the home folder."""
    if isinstance(value, Mapping):
        return {name: _read(each, key) for name, each in value.items()}
    if isinstance(value, list):
        return [_read(each, key) for each in value]
    if isinstance(value, Unquoted):
        value = value.text if key.is_text else value.value
    return os.path.expanduser(value) if key.is_path and isinstance(value, str) else value  # noqa: PTH111


@cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError:  # a type of the user's own, which its class must check
        return pydantic.TypeAdapter(Any)


def _in_words(key: Key) -> str:
    words: list[str] = []
    for option in key.options:
        origin = get_origin(option)
        if origin is Literal:
            words += map(str, get_args(option))
        elif origin in (Sequence, list, tuple):
            words.append("a list such as [a,b]" if key.is_text else "a list such as [1,2]")
        elif origin in (Mapping, dict):
            words.append("a map such as {road:0,car:1}")
        elif option in WORDS and not (option is str and key.is_path):
            words.append(WORDS[option])
    return ", or ".join(dict.fromkeys(words))


def _not_set(name: str) -> UserError:
    return UserError(f"{name} is not set. Pass {name}=..., and see --help for examples.")
