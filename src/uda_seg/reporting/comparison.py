"""Comparing runs: which keys differ, and the mean and spread over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uda_seg.config.checking import entries
from uda_seg.config.recipe import recipe
from uda_seg.config.schema import SCHEMA
from uda_seg.store.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    settings: dict[str, Any]
    metrics: dict[str, Any]

    @classmethod
    def read(cls, name: str, folder: RunFolder) -> Run:
        config = folder.read_config()
        return cls(name, folder, recipe(config) | _data(folder, config), folder.read_metrics())

    @property
    def miou(self) -> float | None:
        return self.metrics.get("miou")

    @property
    def beta(self) -> float | None:
        """None unless it is constant."""
        return self.settings.get("beta.value")


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed, and share their data."""

    name: str
    runs: list[Run]

    @property
    def scores(self) -> list[float]:
        return [run.miou for run in self.runs if run.miou is not None]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


def _data(folder: RunFolder, config: Mapping[str, Any]) -> dict[str, Any]:
    """What tells runs on different data apart: their fingerprints, or in format 1 their paths."""
    if digests := folder.read_record().get("data"):
        return {f"data of {role}": content[:8] for role, content in digests.items() if role != "held_back"}
    paths = (
        entry
        for entry in entries(SCHEMA, config)
        if entry.key.is_path and entry.name.startswith(("source.", "target."))
    )
    return {f"path of {entry.name}": entry.value for entry in paths}


def differing_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def groups(runs: Sequence[Run]) -> list[Group]:
    """A group is named by the keys that set it apart if those are few, and otherwise after its runs."""
    keys = [key for key in differing_keys([run.settings for run in runs]) if key != "seed"]
    members = defaultdict(list)
    for run in runs:
        members[" ".join(f"{key}={run.settings.get(key)}" for key in keys)].append(run)
    is_by_data = any(key.startswith(("data of", "path of")) for key in keys)  # a digest says nothing to a reader
    return [
        Group(name if 0 < len(name) <= 60 and not is_by_data else ", ".join(run.name for run in each), each)
        for name, each in members.items()
    ]
