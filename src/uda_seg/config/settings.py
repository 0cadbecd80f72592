"""Checking every key of a training config, and filling in the defaults."""

import copy
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from uda_seg.config.compose import Config, compose
from uda_seg.config.objects import TARGET, completed, target_of
from uda_seg.config.overrides import Request
from uda_seg.data.cache import Cache
from uda_seg.data.domain import Domain
from uda_seg.data.views import Augmentation
from uda_seg.errors import UnreadKey, UserError, parameters_of, require_count, require_keys, require_range
from uda_seg.methods.optimization import Optimization
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.methods.teacher import MeanTeacher
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.photometric import Distortion
from uda_seg.reporting.loggers import Wandb
from uda_seg.store.framing import Framing

SECTIONS: dict[str, Any] = {"source": Domain, "target": Domain, "optimizer": Optimization, "cache": Cache}
# What a method gets from other sections, and a Trainer from the run.
GIVEN_TO_METHOD = (
    "model",
    "beta",
    "prior",
    "optimization",
    "framing",
    "accumulate",
    "clip",
    "source_distortion",
)
OWN_TRAINER_KEYS = (
    "logger",
    "callbacks",
    "plugins",
    "enable_checkpointing",
    "use_distributed_sampler",
    "default_root_dir",
)
LOOP_KEYS = (
    "max_epochs",
    "min_epochs",
    "max_time",
    "limit_train_batches",
    "check_val_every_n_epoch",
    "fast_dev_run",
    "overfit_batches",
)


def training_config(request: Request) -> Config:
    config = compose("train", request)
    choices = config.pop("choices")
    return complete(config | {"name": config["name"] or choices["experiment"] or choices["method"]})


def complete(config: Config) -> Config:
    """Also brings a stored config up to date with the keys that later releases have added."""
    config = copy.deepcopy(config)
    for section, target in SECTIONS.items():
        config[section] = completed(section, config[section], target)
    config["model"] = completed("model", config["model"], Segmenter, given=("classes",))
    config["beta"] = _targeted("beta", config["beta"])
    config["sampling"] = _targeted("sampling", config["sampling"])
    config["prior"] = _targeted("prior", config["prior"], PriorLoss, given=("classes", "table", "channels"))
    config["logger"] = config["logger"] and completed(
        "logger", config["logger"], Wandb, given=("folder", *parameters_of(WandbLogger).keys() - {"project"})
    )
    config["method"] = _method(config["method"])
    config["augment"] = _augment(config["augment"])
    completed("test", config["test"], Framing)
    _check_trainer(config["trainer"])
    _check_run(config)
    return config


def _targeted(section: str, node: Any, *others: Any, given: tuple[str, ...] = ()) -> Config:
    if TARGET not in node:
        for key in node:
            raise UnreadKey(f"{section}.{key}", f"There is no {section}; choose one with {section}=NAME.")
        return {}
    return completed(section, node, target_of(section, node), *others, given=given)


def _method(node: Config) -> Config:
    method = _targeted("method", node, given=GIVEN_TO_METHOD)
    for key, part in {"teacher": MeanTeacher, "distortion": Distortion}.items():
        if target_of("method", node).self_trains or method["masking"]:
            method[key] = completed(f"method.{key}", method[key] or {}, part)
        elif method[key]:
            raise UnreadKey(f"method.{key}", "This method has no teacher, unless method.masking is set.")
    losses = method["losses"] or {}
    if isinstance(losses, list):
        losses = {str(loss.get(TARGET)).rpartition(".")[2].lower(): loss for loss in losses}
    method["losses"] = {
        name: completed(
            f"method.losses.{name}",
            loss,
            target_of(f"method.losses.{name}", loss),
            given=("classes", "channels"),
        )
        for name, loss in losses.items()
    }
    return method


def _augment(node: Config) -> Config:
    distortion = node.pop("distortion", None)
    return completed("augment", node, Augmentation) | {
        "distortion": distortion and completed("augment.distortion", distortion, Distortion)
    }


def _check_trainer(node: Config) -> None:
    require_keys("trainer", node, Trainer)
    for key in node.keys() & {*OWN_TRAINER_KEYS, *LOOP_KEYS}:
        raise UserError(f"trainer.{key} cannot be set: a run lasts trainer.max_steps, and saves and logs by itself.")
    require_count("trainer.log_every_n_steps", node["log_every_n_steps"])
    require_count("trainer.accumulate_grad_batches", node["accumulate_grad_batches"])
    if node["max_steps"] != "auto":
        require_count("trainer.max_steps", node["max_steps"])
    if node["val_check_interval"] is not None:
        require_count("trainer.val_check_interval", node["val_check_interval"])


def _check_run(config: Config) -> None:
    if config["target"]["labels"]:
        raise UnreadKey("target.labels", "To be scored on them, pass them as target.val_labels.")
    require_count("snapshots", config["snapshots"], 0)
    require_range("checkpoint_minutes", config["checkpoint_minutes"], 0)
    if config["checkpoint_every"] is not None:
        require_count("checkpoint_every", config["checkpoint_every"])
    if config["resume"] and config["overwrite"]:
        raise UserError("resume=true keeps a run and overwrite=true replaces it. Pass one of them.")
