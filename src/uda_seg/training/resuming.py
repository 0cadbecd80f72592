"""Making sure that a run goes on as it began: with its recipe, on its data."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from uda_seg.config.checking import entries
from uda_seg.config.overrides import is_below
from uda_seg.config.recipe import recipe, require_same, with_defaults
from uda_seg.config.schema import SCHEMA, TrainConfig
from uda_seg.errors import UserError
from uda_seg.keys import FREE, KEPT
from uda_seg.training.building import build_data
from uda_seg.training.provenance import Provenance, differences, provenance

FIX = "Resume with its settings and data, or start another run_dir; init= starts that from these weights."


def as_it_began(config: TrainConfig, stored: Mapping[str, Any], what: str, fix: str = FIX) -> TrainConfig:
    """The config with what the `stored` one settled for `auto` and KEPT keys. Any other difference is refused."""
    tree = config.plain()
    before = {entry.name: entry.value for entry in entries(SCHEMA, with_defaults(stored))}
    now = list(entries(SCHEMA, config.plain()))
    for name, key, value, *_ in now:
        if name in before and value == "auto" and FREE not in key.marks:
            _put(tree, name, before[name])
        elif name in before and KEPT in key.marks:
            _put(tree, name, copy.deepcopy(before[name]))
            for entry in now:
                if entry.name in config.given and is_below(entry.name, name) and not entry.is_section:
                    _put(tree, entry.name, entry.value)
    require_same(recipe(stored), recipe(tree), what, fix)
    return replace(TrainConfig.of(tree), given=config.given, method_name=config.method_name)


def recorded_data(content: Mapping[str, Any]) -> Provenance | None:
    """Format 1 has no record, so its data is that at its own paths, if those still hold any."""
    if "data" in content:
        return dict(content["data"])
    with suppress(UserError, OSError):
        config = TrainConfig.of(content["config"])
        return provenance(config, build_data(config))
    return None


def require_same_data(before: Provenance, now: Provenance, config: TrainConfig, what: str, fix: str = FIX) -> None:
    if found := differences(before, now, config):
        raise UserError("\n".join([f"{what} was made from other data:", *found, fix]))


def _put(tree: dict[str, Any], name: str, value: Any) -> None:
    *path, last = name.split(".")
    for child in path:
        tree = tree.setdefault(child, {})
    tree[last] = value
