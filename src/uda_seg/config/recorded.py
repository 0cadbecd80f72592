"""The domains that a checkpoint was trained with, for the commands that read one."""

import os
from pathlib import Path
from typing import Any

from uda_seg.config.compose import Config, compose
from uda_seg.config.objects import completed
from uda_seg.config.overrides import Request
from uda_seg.data.classes import CITYSCAPES
from uda_seg.data.domain import Domain
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UserError
from uda_seg.store import checkpoint
from uda_seg.training.building import unsized

FOLDER_KEYS = ("images", "labels", "val_images", "val_labels")


def compose_with_domains(name: str, request: Request) -> Config:
    """A command's config. Its `source` and `target` hold the chosen domain's keys, or else only the user's."""
    config = compose(name, request)
    config["data_root_given"] = bool(request.value_of("data_root") or os.environ.get("UDA_SEG_DATA"))
    return config


def recorded_config(checkpoints: str | list[str]) -> Config:
    """The config of the run that made the first checkpoint. A converted one has none, and is for Cityscapes."""
    content = checkpoint.read(checkpoints if isinstance(checkpoints, str) else checkpoints[0])
    if "config" in content:
        return dict(content["config"])
    classes = content[checkpoint.KEY]["model"]["classes"]
    if set(classes) <= CITYSCAPES.keys():
        source = "gta5" if len(classes) == len(CITYSCAPES) else "synthia"
        return compose("train", Request([f"source={source}", "target=cityscapes"]))
    return compose("train", Request(["source.size=null", "target.size=null"]))


def domain(role: str, config: Config, recorded: Config) -> Domain:
    """The domain that the user chose, or else the recorded one with the user's changes."""
    given = config.get(role) or {}
    if config["choices"].get(role):
        section = given
    elif given.keys() & set(FOLDER_KEYS) and recorded[role].get("ignore_unlisted"):
        section = {"label_map": None} | given  # the user's folders are not laid out as the built-in data set is
    else:
        section = (
            recorded[role]
            | {key: _moved(recorded[role].get(key), recorded["data_root"], config) for key in FOLDER_KEYS}
            | given
        )
    return unsized(completed(role, section, Domain))


def _moved(folders: Any, old_root: str, config: Config) -> Any:
    """Recorded folders follow data_root, unless that is only the default and is not there."""
    if not isinstance(folders, str) or not folders.startswith(f"{old_root}/"):
        return folders
    root = config["data_root"] if config["data_root_given"] or Path(config["data_root"]).is_dir() else old_root
    return root + folders.removeprefix(old_root)


def scored_target(config: Config, recorded: Config, classes: tuple[str, ...]) -> ScoredImages:
    target = domain("target", config, recorded).with_labels_like(domain("source", config, recorded))
    images = ScoredImages.validation(target, classes)
    if not images.samples:
        raise UserError(
            "The target has no labels to score on. Pass target=NAME, or target.val_images and target.val_labels."
        )
    images.verify()
    return images
