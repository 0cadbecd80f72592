"""Making sure, before the first of several runs, that all of them have what they need."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.config.objects import build
from uda_seg.data.datamodule import share_of_batch
from uda_seg.methods.optimization import Optimization
from uda_seg.models.segmenter import Segmenter
from uda_seg.training.building import build_data, build_prior_table, unsized


def fetch(configs: Sequence[Config]) -> None:
    """Loads each distinct set of initial weights and each prior, which leaves them in the user's cache."""
    for config in _distinct([config for config in configs if not config["init"]], lambda config: config["model"]):
        if config["model"]["pretrained"]:
            distributed.on_rank_zero(partial(_load_model, config["model"]))
    for config in configs:
        if config["prior"]:
            build_prior_table(config, unsized(config["source"]).classes(config["classes"]))


def check_needs(configs: Sequence[Config]) -> None:
    for config in configs:
        share_of_batch(config["batch_size"], distributed.world_size(), config["trainer"]["accumulate_grad_batches"])
        Optimization(**config["optimizer"])
        build("beta", config["beta"])
    for config in _distinct(configs, lambda config: [config["source"], config["target"], config["classes"]]):
        data = build_data(config | {"pseudo_labels": None})
        data.verify_labelled()
        data.verify_target(frozenset({"target"}))
    fetch(configs)


def _load_model(section: Config) -> None:
    Segmenter(["a", "b"], **section)


def _distinct(configs: Sequence[Config], part: Callable[[Config], object]) -> list[Config]:
    return list({json.dumps(part(config)): config for config in configs}.values())
