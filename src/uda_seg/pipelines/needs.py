"""Making sure, before the first of several runs, that all of them have what they need."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.datamodule import share_of_batch
from uda_seg.training.building import build_data, build_prior_table

DATA_KEYS = ("source", "target", "labelled", "classes")


def fetch(configs: Sequence[TrainConfig]) -> None:
    """Loads each distinct set of initial weights and each prior, which leaves them in the user's cache."""
    for config in _distinct([config for config in configs if not config.init], "model"):
        if config.model.pretrained:
            distributed.on_rank_zero(partial(_load_model, config))
    for config in configs:
        if config.prior:
            build_prior_table(config, config.source.build(size=None).classes(config.classes))


def check_needs(configs: Sequence[TrainConfig]) -> None:
    for config in configs:
        share_of_batch(config.batch_size, distributed.world_size(), config.trainer.accumulate_grad_batches)
        if config.beta:
            config.beta.build()
    for config in _distinct(configs, *DATA_KEYS):
        data = build_data(replace(config, pseudo_labels=None))
        data.verify_labelled()
        data.verify_target(frozenset({"target"}))
    fetch(configs)


def signature(config: TrainConfig, *keys: str) -> str:
    """Equal for configs that agree in these keys."""
    plain = config.plain()
    return json.dumps([plain[key] for key in keys])


def _load_model(config: TrainConfig) -> None:
    config.model.build(classes=["a", "b"])


def _distinct(configs: Sequence[TrainConfig], *keys: str) -> list[TrainConfig]:
    return list({signature(config, *keys): config for config in configs}.values())
