"""Reading a class as a section of the config: its parameters are the keys, with their types and defaults."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Self, get_args, get_origin

from lightning import LightningModule
from torch import nn

from uda_seg.errors import UnreadKey, UserError, signatures_of
from uda_seg.keys import SUPPLIED, KeysOf

TARGET = "_target_"
OFFERED = ("classes", "channels")  # the run gives these to any part that asks
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Also:
    """Marks a section that has the keys of another class too."""

    target: Callable[..., object]


@dataclass(frozen=True)
class Part[T]:
    """A section that becomes its object only when the run supplies the rest. Its keys are its attributes."""

    target: Callable[..., T]
    keys: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name == "keys" or name not in self.keys:
            raise AttributeError(name)
        return self.keys[name]

    def replace(self, **keys: Any) -> Self:
        return type(self)(self.target, {**self.keys, **keys})

    def retargeted[U](self, target: Callable[..., U]) -> Part[U]:
        """The same section, for the class that it has the keys of `Also`."""
        return Part(target, self.keys)

    def build(self, **supplied: Any) -> T:
        """Calls the target with those of the keys and of `supplied` that it takes."""
        offered = {name: supplied[name] for name in OFFERED if name in supplied}
        taken = {name for signature in signatures_of(self.target) for name in signature}
        keys = {name: value for name, value in {**self.keys, **supplied}.items() if name in taken}
        return self.target(**{name: _built(value, offered) for name, value in keys.items()})


def _built(value: Any, offered: Mapping[str, Any]) -> Any:
    if isinstance(value, Part):
        return value.build(**offered)
    if isinstance(value, dict):
        return {name: _built(each, offered) for name, each in value.items()}
    return value


@dataclass(frozen=True)
class Key:
    """A parameter, seen as a key of the config."""

    annotation: Any = Any
    default: Any = REQUIRED

    @property
    def marks(self) -> tuple[Any, ...]:
        return get_args(self.annotation)[1:] if get_origin(self.annotation) is Annotated else ()

    @property
    def options(self) -> list[Any]:
        """The members of its union."""
        return list(_members(self.annotation))

    @property
    def scalars(self) -> set[Any]:
        """The types of its values, and of the items in them."""
        return set(_scalars(self.annotation)) - {NoneType}

    @property
    def is_path(self) -> bool:
        return Path in self.scalars

    @property
    def is_text(self) -> bool:
        return self.scalars <= {str, Path}

    @property
    def is_map(self) -> bool:
        return any(get_origin(option) is Mapping for option in self.options)

    @property
    def holds_modules(self) -> bool:
        """Whether it is a section of named modules, as `method.losses` is."""
        return self.is_map and nn.Module in self.scalars

    @property
    def is_lazy(self) -> bool:
        return any(get_origin(option) is Part for option in self.options)

    @property
    def sparse(self) -> Any:
        """The class of which it holds only the keys that were set, if it is such a section."""
        return next((pkgutil.resolve_name(mark.path) for mark in self.marks if isinstance(mark, KeysOf)), None)

    @property
    def section(self) -> Any:
        """The class that it is a section of; `Any` if only a `_target_` can say, and None for a plain value."""
        for option in self.options:
            if get_origin(option) is Part:
                return get_args(option)[0]
            if option is nn.Module:
                return Any
            if isinstance(option, type) and (is_dataclass(option) or issubclass(option, nn.Module)):
                return option
        return self.sparse

    @property
    def is_replaceable(self) -> bool:
        """Whether `_target_` may name its class. Commands build a checkpoint's domains, so those must not."""
        if self.section is Any or self.section is None:
            return self.section is Any
        return issubclass(self.section, LightningModule if self.is_lazy else nn.Module)

    def target(self, name: str, node: Mapping[str, Any]) -> Any:
        """What a section builds. It is None for a group of which no option is chosen."""
        if (path := node.get(TARGET)) is None:
            return None if self.section is Any else self.section
        if not self.is_replaceable:
            raise UnreadKey(below(name, TARGET), "This section has one class. Set its keys instead.")
        try:
            target = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UserError(f"{name}.{TARGET}={path} cannot be imported ({error}). Give its full path.") from error
        is_module = isinstance(target, type) and issubclass(target, nn.Module)
        if not callable(target) or (self.section is not Any and not is_module):
            raise UserError(f"{name}.{TARGET}={path} cannot build this section. Name a class, such as an nn.Module.")
        return target

    def children(self, name: str, node: Any) -> dict[str, Key] | None:
        """The keys of the section that holds `node`, or None if this is no section."""
        node = node if isinstance(node, Mapping) else {}
        if self.holds_modules:
            return dict.fromkeys(node, Key(nn.Module | None))
        if self.section is None:
            return None
        if (target := self.target(name, node)) is None:
            return {}
        keys = keys_of(target)
        for mark in self.marks:
            if isinstance(mark, Also):
                keys = keys | keys_of(mark.target)
        is_part = self.is_lazy or not is_dataclass(target) or TARGET in node
        return {each: key for each, key in keys.items() if not (name and is_part and each in OFFERED)}


@cache
def keys_of(target: Callable[..., object]) -> dict[str, Key]:
    """A subclass's parameter wins over its base's, unless the run supplies that one."""
    keys: dict[str, Key] = {}
    supplied = set()
    for signature in signatures_of(target):
        for name, parameter in signature.items():
            is_known = parameter.annotation is not REQUIRED and _is_resolved(parameter.annotation)
            key = Key(parameter.annotation if is_known else Any, parameter.default)
            keys.setdefault(name, key)
            if SUPPLIED in key.marks:
                supplied.add(name)
    return {name: key for name, key in keys.items() if name not in supplied}


def below(section: str, name: object) -> str:
    return f"{section}.{name}" if section else str(name)


def _is_resolved(annotation: Any) -> bool:
    """It is not if it names a type that is imported only for the type checker."""
    inner = [each for each in get_args(annotation) if not isinstance(each, str)]  # a Literal's values are no types
    return not isinstance(annotation, str | ForwardRef) and all(map(_is_resolved, inner))


def _members(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
    elif origin is UnionType:
        for argument in arguments:
            yield from _members(argument)
    else:
        yield annotation


def _scalars(annotation: Any) -> Iterator[Any]:
    for option in _members(annotation):
        origin, arguments = get_origin(option), get_args(option)
        if origin is Literal:
            yield from map(type, arguments)
        elif origin in (Mapping, dict):
            yield from _scalars(arguments[1])
        elif origin in (Sequence, list, tuple):
            for argument in set(arguments) - {...}:
                yield from _scalars(argument)
        else:
            yield option
