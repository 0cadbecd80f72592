"""The part of a run's config that decides its weights."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from uda_seg.errors import UserError, abridge

# Devices, workers, logging, paths and excluded files may change when a run resumes.
FREE = (
    "name",
    "data_root",
    "run_dir",
    "resume",
    "overwrite",
    "workers",
    "checkpoint_*",
    "snapshots",
    "cache.*",
    "logger*",
    "model.checkpointing",
    "prior.path",
    "source.help",
    "target.help",
    "*.val_*",
    "*.exclude",
)
PATHS = ("*.images", "*.labels", "init", "pseudo_labels", "method.mentor", "model.pretrained")
DECISIVE_IN_TRAINER = ("trainer.max_steps", "trainer.gradient_clip_val")


def recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """The deciding keys, dotted. Of a path it keeps only whether there is one."""
    kept = {}
    for key, value in _flatten(config, ""):
        if _matches(key, FREE) or (key.startswith("trainer.") and key not in DECISIVE_IN_TRAINER):
            continue
        kept[key] = bool(value) if _matches(key, PATHS) and key != "prior.images" else value
    return kept


def require_same(before: Mapping[str, Any], now: Mapping[str, Any], what: str, fix: str) -> None:
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    if changes := [f"  {key}: {before.get(key)} -> {now.get(key)}" for key in changed]:
        raise UserError("\n".join([f"{what} was made with other settings:", abridge(changes, 12, "\n"), fix]))


def _flatten(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if key in ("label_map", "aliases", "multipliers", "options") and value:
            yield (
                f"{prefix}{key}",
                [list(item) for item in value.items()],
            )  # the user names its keys, and their order counts
        elif isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _matches(key: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, glob) for glob in globs)
