"""The stages of a pipeline: what each does, and what it was made from."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.pseudo_labels import MANIFEST, PseudoLabels
from uda_seg.errors import UserError, require_choice, require_keys
from uda_seg.files import digest, read_json, require_format, write_json
from uda_seg.inference.labelling import LABELLERS
from uda_seg.inference.predictor import load
from uda_seg.inference.scoring import score
from uda_seg.store.migration import upgraded_config
from uda_seg.store.replacing import replacing
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.building import build_data
from uda_seg.training.provenance import Provenance
from uda_seg.training.run import train

FORMAT = 2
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

    def read_record(self) -> dict[str, Any] | None:
        """What the stage was started with; and, once it has finished, its data and a digest of its output."""
        if not (path := self.folder / RECORD).exists():
            return None
        record = read_json(path)
        if not (isinstance(record, dict) and {"format", "config", "work"} <= record.keys()):
            raise UserError(f"{path} is not a stage's record. Move it, or choose another run_dir.")
        require_format(path, record["format"], FORMAT)
        return record | {"config": upgraded_config(record["config"])}

    def write_record(
        self, config: TrainConfig, work: Mapping[str, Any], data: Provenance | None = None, output: str | None = None
    ) -> None:
        record = {"format": FORMAT, "config": config.plain(), "work": work, "data": data, "output": output}
        write_json(self.folder / RECORD, record)

    @property
    def output(self) -> Path:
        """The file that later stages read, or that says that the pseudo-labels are whole."""
        run = RunFolder(self.folder)
        return {"train": run.last, "evaluate": run.metrics}.get(self.do, self.folder / MANIFEST)

    def output_digest(self) -> str | None:
        if not self.output.exists():
            return None
        with self.output.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        labels = self.folder.glob("[0-9]*/**/*.*")
        return digest(content, sorted((str(path.relative_to(self.folder)), path.stat().st_size) for path in labels))

    def require_free(self) -> None:
        """Of a stage that has not begun."""
        RunFolder(self.folder).require_free(resume=False, overwrite=False)
        if self.output.exists():
            raise UserError(f"{self.output} exists and is not a stage's. Move it, or choose another run_dir.")

    def replacing(self, config: TrainConfig) -> AbstractContextManager[None]:
        """Keeps a stage that is redone until the new one can stand in for it. A run keeps its own files."""
        run, paths = RunFolder(self.folder), [self.folder / RECORD]
        old_run = run.holds_run and run.read_record()["id"]
        if self.do != "train" and paths[0].exists():
            paths += [self.output, *self._label_files(config)]
        elif self.do != "train":
            for path in filter(Path.exists, [self.output, *self._label_files(config)]):
                raise UserError(f"{path} exists and is not a stage's. Move it, or choose another run_dir.")

        def existing() -> list[Path]:
            return [path for path in paths if path.exists()]

        def has_new_run() -> bool:
            return run.last.exists() and run.read_record()["id"] != old_run

        return replacing(self.folder, existing() if config.overwrite else [], existing, has_new_run)

    def run(self, config: TrainConfig, device: torch.device) -> None:
        if self.do == "train":
            train(config)
            return
        data, models = build_data(config), [self.folder.with_name(name) for name in self.models]
        if self.do == "evaluate":
            metrics = score(load(models, device), data.validation, data.source.means)
            distributed.on_rank_zero(lambda: write_json(self.output, metrics))
        else:
            predictor = load(models, device, config.trainer.precision)
            LABELLERS[self.do](predictor, data.target_pool, self.folder, **self.options)

    def _label_files(self, config: TrainConfig) -> list[Path]:
        if self.do not in LABELLERS:
            return []
        store = PseudoLabels(self.folder, "soft" if self.do == "soft" else "hard", ())
        groups = build_data(config).target_pool.groups
        return [store.path(group, sample) for group, samples in enumerate(groups) for sample in samples]
