"""The domains that a checkpoint was trained with, for the commands that read one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.checking import complete, typed
from uda_seg.config.overrides import Request
from uda_seg.config.schema import TrainConfig
from uda_seg.config.sections import keys_of
from uda_seg.config.training import training_config
from uda_seg.data.classes import CITYSCAPES
from uda_seg.data.domain import Domain
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UserError
from uda_seg.keys import Paths
from uda_seg.store import checkpoint

Plain = Mapping[str, Any]
FOLDER_KEYS = [name for name, key in keys_of(Domain).items() if key.is_path]


def recorded_config(checkpoints: Paths) -> dict[str, Any]:
    """The config of the run that made the first checkpoint. A converted one has none, and is for Cityscapes."""
    content = checkpoint.read(checkpoints if isinstance(checkpoints, str | Path) else checkpoints[0])
    if "config" in content:
        return dict(content["config"])
    classes = content[checkpoint.KEY]["model"]["classes"]
    if set(classes) <= CITYSCAPES.keys():
        source = "gta5" if len(classes) == len(CITYSCAPES) else "synthia"
        return training_config(Request([f"source={source}", "target=cityscapes"])).plain()
    return training_config(Request(["source.size=null", "target.size=null"])).plain()


class RecordedDomains:
    """A run's domains, with the changes that a command's `request` makes to them."""

    def __init__(self, recorded: Plain, request: Request, data_root: str | Path, **given: Plain) -> None:
        self.recorded, self.request, self.given = recorded, request, given
        is_given = request.value_of("data_root") or os.environ.get("UDA_SEG_DATA")
        # Recorded folders follow data_root, unless that is only the default and is not there.
        self.root = str(data_root if is_given or Path(data_root).is_dir() else recorded["data_root"])

    def section(self, role: str) -> dict[str, Any]:
        """The keys of the domain that the user chose, or else of the recorded one with the user's changes."""
        given, recorded = dict(self.given.get(role) or {}), self.recorded[role]
        if isinstance(self.request.value_of(role), str):
            return given
        if given.keys() & set(FOLDER_KEYS) and recorded.get("ignore_unlisted"):
            return {"label_map": None} | given  # the user's folders are not laid out as the built-in data set is
        return {**recorded, **{key: self._moved(recorded.get(key)) for key in FOLDER_KEYS}, **given}

    def domain(self, role: str) -> Domain:
        """To list and read at its native size."""
        key = keys_of(TrainConfig)[role]
        domain: Domain = typed(key, complete(key, self.section(role), role), role).build(size=None)
        return domain

    def scored_target(self, classes: Sequence[str]) -> ScoredImages:
        images = ScoredImages.validation(self.domain("target").with_labels_like(self.domain("source")), classes)
        if not images.samples:
            raise UserError(
                "The target has no labels to score on. Pass target=NAME, or target.val_images and target.val_labels."
            )
        images.verify()
        return images

    def _moved(self, folders: Any) -> Any:
        old_root = self.recorded["data_root"]
        if isinstance(folders, list):
            return [self._moved(folder) for folder in folders]
        if isinstance(folders, str) and folders.startswith(f"{old_root}/"):
            return self.root + folders.removeprefix(old_root)
        return folders
