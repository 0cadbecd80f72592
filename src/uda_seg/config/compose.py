"""Composing a config: Hydra merges the chosen files, and each override is then read by its key's type."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic_core import to_jsonable_python

from uda_seg.config.checking import complete, is_plain, unread
from uda_seg.config.overrides import Override, Request, Setting, key_of, value_of
from uda_seg.config.sections import TARGET, Key, Part, below, keys_of
from uda_seg.config.shell import read_value
from uda_seg.config.text import escape, escaped, restore
from uda_seg.config.user_files import UserFiles, keys_in_files
from uda_seg.errors import UnreadKey, UserError, suggest

CONF = files("uda_seg") / "conf"
RECIPES = ("experiment", "pipeline")  # groups whose files set keys anywhere in the config


@dataclass
class Composition:
    """A config's plain values, and where they came from."""

    schema: Key
    tree: dict[str, Any]
    choices: dict[str, str | None] = field(default_factory=dict)  # the option that each group took
    given: set[str] = field(default_factory=set)  # the keys that overrides set
    in_files: set[str] = field(default_factory=set)  # the keys that the user's own files set
    unknown: dict[str, UserError] = field(default_factory=dict)  # the overrides that it has no key for

    def completed(self) -> dict[str, Any]:
        """With references resolved, each key checked and defaults filled in."""
        with _as_user_errors():
            resolved = restore(OmegaConf.to_container(OmegaConf.create(self.tree), resolve=True))
        return dict(complete(self.schema, resolved))

    def apply(self, override: Override) -> None:
        if isinstance(override, Setting):
            self._set(override.key, lambda _: escaped(to_jsonable_python(override.value, fallback=_plain_number)))
        elif override.startswith("~"):
            *path, last = key_of(override).split(".")
            node = self.tree
            for name in path:
                node = node.get(name) or {}
            if last not in node:
                raise UserError(f"{override} has nothing to remove. Leave it out.")
            del node[last]
        elif "=" not in override:
            raise UserError(f"'{override}' is not KEY=VALUE. Quote values that hold spaces, and see --help.")
        else:
            self._set(key_of(override), lambda key: read_value(key_of(override), value_of(override), key))

    def key_at(self, name: str) -> Key:
        """If the schema has no such key, that is noted in `unknown`."""
        key, section = self.schema, ""
        node: Any = self.tree
        for child in name.split("."):
            node = node if isinstance(node, Mapping) else {}
            children = key.children(section, {child: None, **node})
            if children is not None and child not in children and child != TARGET:
                self.unknown[name] = self._nearby(section, child) or unread(key, node, section, child)
                return Key()
            key = (children or {}).get(child, Key(str if child == TARGET else Any))
            section, node = below(section, child), node.get(child)
        return key

    def _nearby(self, section: str, child: str) -> UnreadKey | None:
        """The error for a key that a neighbouring section has."""
        top, _, inner = section.partition(".")
        if not inner or not (outer := (self.schema.children("", self.tree) or {}).get(top)):
            return None
        for name, key in (outer.children(top, self.tree.get(top)) or {}).items():
            if key.section and child in (key.children(name, {}) or {}):
                return UnreadKey(below(section, child), f"Did you mean {top}.{name}.{child}?")
        return None

    def _set(self, name: str, value_for: Callable[[Key], Any]) -> None:
        key = self.key_at(name)
        if name in self.unknown:
            return
        value = value_for(key)
        if isinstance(value, Mapping) and value and (key.holds_modules or not key.is_map):
            for child in sorted(value, key=lambda child: restore(child) != TARGET):
                self._set(below(name, restore(child)), lambda _: value[child])  # noqa: B023
            return
        *path, last = name.split(".")
        node = self.tree
        for child in path:
            if not isinstance(node.get(child), dict):
                node[child] = {}
            node = node[child]
        node[last] = value
        self.given.add(name)


def compose(
    schema: Callable[..., object],
    request: Request,
    primary: str | None = None,
    inherited: Mapping[str, Any] | None = None,
    defaults: Sequence[Override] = (),
) -> Composition:
    """The keys of `schema`, from `conf/PRIMARY.yaml` and the request. Keys that it lacks are left in `unknown`.

    `inherited` sections stand in for the files' but where an option is chosen. `defaults` come before the request.
    """
    key = Key(Part[schema])  # type: ignore[valid-type]
    keys = key.children("", {}) or {}
    composition = Composition(key, {name: each.default for name, each in keys.items() if is_plain(each.default)})
    choices = [each for each in (*defaults, *request.overrides) if primary and chooses_option(schema, each)]
    chosen = {key_of(each): each for each in choices}
    if primary:
        _merge_files(composition, primary, Request(list(chosen.values()), request.config_dir))
    from_files = chosen.keys() | ({"beta", "prior"} if "method" in chosen else set())
    composition.tree |= {name: escaped(value) for name, value in (inherited or {}).items() if name not in from_files}
    if "data_root" in keys and os.environ.get("UDA_SEG_DATA"):
        composition.tree["data_root"] = escape(os.environ["UDA_SEG_DATA"])
    for overrides in (defaults, request.overrides):
        composition.given = {key_of(each) for each in overrides if each in choices}
        # A section's keys are those of its _target_, so that comes first.
        for override in sorted(overrides, key=lambda each: not key_of(each).endswith(TARGET)):
            if override not in choices:
                composition.apply(override)
    return composition


def compose_known(*arguments: Any) -> Composition:
    """As `compose`, but it refuses a key that the schema lacks."""
    composition = compose(*arguments)
    for error in composition.unknown.values():
        raise error
    return composition


def chooses_option(schema: Callable[..., object], override: Override) -> bool:
    """Whether an override names a file of a config group, as `model=tiny` does."""
    groups = {*keys_of(schema), *(["experiment"] if "method" in keys_of(schema) else ())}
    group, value = key_of(override).partition("@")[0].partition("/")[0], value_of(override)
    return group in groups and (CONF / group).is_dir() and isinstance(value, str) and not value.startswith("{")


def _merge_files(composition: Composition, primary: str, request: Request) -> None:
    overrides = [f"{each.key}={each.value}" if isinstance(each, Setting) else each for each in request.overrides]
    token = keys_in_files.set(composition.in_files)
    try:
        with hydra_session():
            composed = hydra.compose(primary, [*overrides, *search_path(request)], return_hydra_config=True)
            composition.choices = dict(composed.hydra.runtime.choices)
            own = OmegaConf.masked_copy(composed, [str(name) for name in composed if name != "hydra"])
            tree: Any = OmegaConf.to_container(own)
    finally:
        keys_in_files.reset(token)
    composition.tree |= tree
    for group in (set(RECIPES) - {primary}) & tree.keys():
        option = composition.choices[group]
        raise UserError(f"The file of {group}={option} changes nothing. Begin it with the line `# @package _global_`.")


def search_path(request: Request) -> list[str]:
    """The override that has Hydra look in the user's folder too."""
    if not request.config_dir:
        return []
    if not Path(request.config_dir).is_dir():
        raise UserError(f"--config-dir {request.config_dir} is not a folder. Correct the path.")
    folder = str(Path(request.config_dir).resolve()).replace("'", r"\'")
    return [f"hydra.searchpath=['{UserFiles.scheme()}://{folder}']"]


@contextmanager
def hydra_session() -> Iterator[Any]:
    """Hydra over the package's configs, leaving that of the user's own program as it was."""
    if not CONF.is_dir():
        raise UserError("src/uda_seg/conf must be a link to conf/. Clone again with `git clone -c core.symlinks=true`.")
    Plugins.instance().register(UserFiles)
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with _as_user_errors(), hydra.initialize_config_module("uda_seg.conf", job_name="uda_seg", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        raise UserError(f"{group}={option} is not known. {suggest(option, error.options or [])}") from error
    except OverrideParseException as error:
        raise UserError(f"Cannot read '{restore(error.override)}'. Check its brackets and quotes.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(
            f"The config cannot be composed: {restore(str(error))} {error.__cause__ or ''}".strip()
        ) from error


def _plain_number(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise UserError(f"A config holds plain values, and cannot take a {type(value).__name__}. Name its _target_.")
    return value.tolist()
