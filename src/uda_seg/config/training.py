"""From the user's request to the config of a run, in which each key that the user set has an effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from uda_seg.config.checking import entries, plain
from uda_seg.config.compose import Composition, compose_known
from uda_seg.config.overrides import Override, Request, is_below
from uda_seg.config.schema import SCHEMA, TrainConfig
from uda_seg.errors import UserError
from uda_seg.keys import ActsIf


def training_config(
    request: Request, inherited: Mapping[str, Any] | None = None, defaults: Sequence[Override] = ()
) -> TrainConfig:
    """A workflow's `defaults` replace the `inherited` sections of another run, and the user's keys replace both."""
    composition = compose_known(TrainConfig, request, "train", inherited, defaults)
    config = config_of(composition)
    # What an experiment's file sets may fall idle under another method, so that it is its own baseline.
    own = composition.given if "method" in composition.given else composition.given | composition.in_files
    for name, reason in idle_keys(config):
        if name in own:
            raise UserError(f"{name} has no effect in this run. {reason}")
    return config


def config_of(composition: Composition) -> TrainConfig:
    config = TrainConfig.of(composition.completed())
    method = composition.choices["method"]
    name = config.name or composition.choices["experiment"] or method
    return replace(config, name=name, method_name=method, given=frozenset(composition.given | composition.in_files))


def idle_keys(config: TrainConfig) -> Iterator[tuple[str, str]]:
    """The keys that differ from their defaults though they have no effect, each with the reason."""
    idle_sections: dict[str, str] = {}
    for entry in entries(SCHEMA, config.plain()):
        reasons = [reason for section, reason in idle_sections.items() if is_below(entry.name, section)]
        siblings = SimpleNamespace(**entry.siblings)
        conditions = [mark for mark in entry.key.marks if isinstance(mark, ActsIf)]
        reasons += [mark.reason for mark in conditions if not mark.condition(siblings, config)]
        if reasons and entry.is_section:
            idle_sections[entry.name] = reasons[0]
        elif reasons and entry.value != plain(entry.key.default):
            yield entry.name, reasons[0]
