"""The part of a run's config that decides its weights."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from uda_seg.config.checking import complete, entries
from uda_seg.config.overrides import is_below
from uda_seg.config.schema import SCHEMA
from uda_seg.errors import UserError, abridge
from uda_seg.keys import FREE


def with_defaults(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """A stored config with the keys that have been added since. Their defaults do what was done without them."""
    with suppress(UserError):  # a report may show a run whose parts are not installed here
        stored = complete(SCHEMA, stored)
    return stored


def recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """The deciding keys of a plain config, dotted. Of a path it keeps only whether there is one."""
    kept: dict[str, Any] = {}
    free = []
    for name, key, value, _, is_section in entries(SCHEMA, with_defaults(config)):
        if FREE in key.marks:
            free.append(name)
        if is_section or is_below(name, *free):
            continue
        if key.is_path:
            kept[name] = bool(value)
        else:  # a map's order counts: it is that of the classes, or of the globs
            kept[name] = [list(item) for item in value.items()] if isinstance(value, Mapping) else value
    return kept


def require_same(before: Mapping[str, Any], now: Mapping[str, Any], what: str, fix: str) -> None:
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    if changes := [f"  {key}: {before.get(key)} -> {now.get(key)}" for key in changed]:
        raise UserError("\n".join([f"{what} was made with other settings:", abridge(changes, 12, "\n"), fix]))
