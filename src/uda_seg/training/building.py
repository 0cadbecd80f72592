"""Building the data and the method that a config describes."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.errors import UserError, signatures_of
from uda_seg.methods.base import Method
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.models.segmenter import Segmenter
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing

Checkpoint = Mapping[str, Any]


def build_data(config: TrainConfig, held_back_names: Collection[str] | None = None) -> AdaptationDataModule:
    """The config's `auto` sizes must have been settled."""
    assert config.crop != "auto"
    return AdaptationDataModule(
        config.source.build(),
        config.target.build(),
        labelled=config.labelled.build() if config.labelled else None,
        crop=config.crop,
        batch_size=config.batch_size,
        classes=config.classes,
        seed=config.seed,
        augment=config.augment.build(),
        sampling=config.sampling and config.sampling.build(),
        pseudo_labels=config.pseudo_labels,
        workers=0 if config.workers == "auto" else config.workers,
        cache=config.cache.build(),
        held_back_names=held_back_names,
    )


def build_prior_table(config: TrainConfig, classes: tuple[str, ...]) -> Tensor:
    prior = config.prior
    assert prior is not None
    table = torch.as_tensor(distributed.on_rank_zero(lambda: torch.as_tensor(prior.build(classes=classes)).numpy()))
    if len(table) != len(classes):
        raise UserError(
            f"{prior.keys['_target_']} gave {len(table)} vectors for {len(classes)} classes. Give one each."
        )
    return table


def build_method(config: TrainConfig, data: AdaptationDataModule, resumed: Checkpoint | None = None) -> Method:
    """With the checkpoint that is `resumed`, neither the initial weights nor the word vectors are needed."""
    table = None
    if config.prior:
        table = resumed["state_dict"]["losses.prior.table"] if resumed else build_prior_table(config, data.classes)
    torch.manual_seed(config.seed)
    model = _build_model(config, data.classes, resumed)
    offered = {"classes": data.classes, "channels": model.backbone.channels[-1]}
    supplied = {
        "model": model,
        "beta": config.beta.build() if config.beta else 0.0,
        "prior": config.prior and config.prior.retargeted(PriorLoss).build(table=table, **offered),
        "source_distortion": config.augment.distortion,
        "optimization": config.optimizer,
        "framing": Framing.of(data, **config.test),
        "accumulate": config.trainer.accumulate_grad_batches,
        "clip": config.trainer.gradient_clip_val,
        "compile": config.trainer.compile,
        "cuda_graphs": config.trainer.cuda_graphs,
    }
    if supplied.keys() - {name for signature in signatures_of(config.kind) for name in signature}:
        raise UserError(f"{config.kind.__name__} must take (model, …, **parts), and pass both on to uda_seg.Method.")
    return config.method.build(**supplied, **offered)


def _build_model(config: TrainConfig, classes: tuple[str, ...], resumed: Checkpoint | None) -> Segmenter:
    start = resumed or (config.init and checkpoint.read(config.init))
    if not start:
        return config.model.build(classes=classes)
    scaling = {key: start[checkpoint.KEY]["model"][key] for key in ("mean", "std")}
    model = config.model.build(classes=classes, pretrained=False, **scaling)
    checkpoint.load_weights(model, start)
    return model
