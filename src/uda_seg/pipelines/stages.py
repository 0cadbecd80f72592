"""The stages of a pipeline: what each does, and what it was made from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.errors import UserError, require_choice, require_keys
from uda_seg.files import digest, read_json, require_format, write_json
from uda_seg.inference.labelling import LABELLERS
from uda_seg.inference.predictor import load
from uda_seg.inference.scoring import score
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.building import build_data
from uda_seg.training.run import train

FORMAT = 1
RECORD = "stage.json"


@dataclass
class Stage:
    """`do` is train, evaluate, or a kind of pseudo-label.

    `overrides` are the stage's own, which win over the user's. `uses` sets keys of `train` to the outputs
    of earlier stages, `models` names the stages to label or evaluate with, and `options` go to the labeller.
    `pretrained` replaces the model's initial weights, whatever the user gives for the other stages.
    """

    name: str
    folder: Path
    do: str = "train"
    overrides: Sequence[str] = ()
    uses: Mapping[str, str] = field(default_factory=dict)
    models: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    pretrained: bool | str | None = None

    def __post_init__(self) -> None:
        require_choice(f"{self.name}.do", self.do, ["train", "evaluate", *LABELLERS])
        require_keys(f"{self.name}.options", self.options, LABELLERS.get(self.do, []))
        if (self.do == "train") == bool(self.models):
            raise UserError(f"The stage {self.name} must list `models` if it labels or evaluates, and only then.")

    @property
    def inputs(self) -> list[str]:
        return [*self.uses.values(), *self.models]

    def read_record(self) -> Config | None:
        """What the stage was started with, and a digest of its output once it has finished."""
        if not (path := self.folder / RECORD).exists():
            return None
        record: Config = read_json(path)
        require_format(path, record["format"], FORMAT)
        return record

    def write_record(self, config: Config, work: Config, data: str, output: str | None = None) -> None:
        record = {"format": FORMAT, "config": config, "work": work, "data": data, "output": output}
        write_json(self.folder / RECORD, record)

    def output_digest(self) -> str | None:
        """Of the files that later stages read, or None if there are none."""
        name = {"train": "last.ckpt", "evaluate": "metrics.json"}.get(self.do, "labels.json")
        if not (self.folder / name).exists():
            return None
        with (self.folder / name).open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        labels = sorted(
            (str(path.relative_to(self.folder)), path.stat().st_size) for path in self.folder.glob("[0-9]*/**/*.*")
        )
        return digest(content, labels)

    def run(self, config: Config, device: torch.device) -> None:
        if self.do == "train":
            train(config)
            return
        data, models = build_data(config), [self.folder.with_name(name) for name in self.models]
        if self.do == "evaluate":
            metrics = score(load(models, device), data.validation, data.source.means)
            distributed.on_rank_zero(lambda: write_json(RunFolder(self.folder).metrics, metrics))
        else:
            predictor = load(models, device, config["trainer"]["precision"])
            LABELLERS[self.do](predictor, data.target_pool, self.folder, **self.options)
