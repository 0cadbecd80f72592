"""The format of a run's folder. Its record lists the files that are the run's, and no other is ever removed."""

import json
import re
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml

from uda_seg.errors import UserError
from uda_seg.files import PARTIAL, read_json, require_format, write_json, write_text
from uda_seg.store.migration import upgraded_config

FORMAT = 2
PACKAGES = ("uda-seg", "torch", "torchvision", "lightning", "timm", "hydra-core", "numpy", "pillow")
FORMAT_1_FILES = r"snapshots/step_\d{6,}\.ckpt|pictures/(step_\d{6,}|predictions)\.png"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record, self.config = self.path / "run.json", self.path / "config.yaml"
        self.metrics, self.history = self.path / "metrics.json", self.path / "history.jsonl"
        self.last, self.unadapted = self.path / "last.ckpt", self.path / "before_adaptation.ckpt"
        self.snapshots, self.pictures = self.path / "snapshots", self.path / "pictures"
        self.predictions, self.changes = self.pictures / "predictions.png", self.pictures / "changes.png"
        self.wandb = self.path / "wandb"

    @classmethod
    def find(cls, root: str | Path) -> list[RunFolder]:
        """The run at `root`, or those below it but for hidden ones."""
        records = [path for path in sorted(Path(root).rglob("run.json")) if "/." not in f"/{path.relative_to(root)}"]
        runs = [run for record in records if (run := cls(record.parent)).holds_run]
        if not runs:
            raise UserError(f"{root} holds no run. Give the run_dir of a run, a sweep or a pipeline.")
        for run in runs:
            run.read_record()
        return runs

    @property
    def holds_run(self) -> bool:
        """Other tools write a `run.json` too."""
        with suppress(OSError, ValueError):
            record = json.loads(self.record.read_bytes())
            return isinstance(record, dict) and {"format", "id", "starts"} <= record.keys()
        return False

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step_{step:06d}.ckpt"

    def picture(self, step: int) -> Path:
        return self.pictures / f"step_{step:06d}.png"

    def checkpoints(self) -> list[Path]:
        return [*sorted(self.snapshots.glob("*.ckpt")), *self.path.glob(self.last.name)]

    def own_files(self) -> list[Path]:
        """What the run here has written. The record comes last, so it is moved last."""
        if not self.holds_run:
            return []
        record = self.read_record()
        if "files" in record:
            names = record["files"]
        else:
            found = (
                path.relative_to(self.path).as_posix()
                for each in (self.snapshots, self.pictures)
                for path in each.glob("*")
            )
            names = [name for name in found if re.fullmatch(FORMAT_1_FILES, name)]
        paths = [*(self.path / name for name in names), *self.wandb.glob(f"*run-*-{record['id']}"), *self._fixed_files]
        return [path for path in paths if path.exists()]

    def require_free(self, resume: bool, overwrite: bool, planned: Iterable[Path] = ()) -> None:
        """That a run may start here, and write the `planned` files besides those that every run has."""
        own = self.own_files()
        for path in (*self._fixed_files, *planned):
            if path.exists() and path not in own:
                raise UserError(f"{path} exists and is not a run's. Move it, or choose another run_dir.")
        if own and not (resume or overwrite):
            raise UserError(f"{self.path} holds a run. Choose another run_dir, or pass resume=true or overwrite=true.")
        if own and resume and not self.last.exists() and self._has_saved():
            raise UserError(
                f"{self.last} is gone, so the run there cannot resume. Put it back, choose another run_dir, or pass "
                "overwrite=true in place of resume=true to start again."
            )

    @contextmanager
    def locked(self, name: str = ".lock") -> Iterator[None]:
        """Keeps other runs out. The kernel frees this kind of lock with its process, and workers do not inherit it."""
        import fcntl

        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:
                raise UserError(
                    f"Another run is writing to {self.path}. Stop it, or choose another run_dir."
                ) from error
            yield

    def begin(self, config: Mapping[str, Any], planned: Iterable[Path], data: Mapping[str, str]) -> None:
        """Records a start or a resume, with digests of its `data`, and sweeps up after a killed save."""
        for folder in (self.path, self.snapshots, self.pictures):
            for path in folder.glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
                path.unlink()
        record: Any = self.read_record() if self.holds_run else {"id": uuid.uuid4().hex[:12], "starts": []}
        files = {*self.own_files(), *planned} - {*self._fixed_files, *self.wandb.glob("*")}
        record |= {"format": FORMAT, "data": dict(data), "saved": self.last.exists()}
        record["files"] = sorted(path.relative_to(self.path).as_posix() for path in files)
        record["starts"].append({"versions": _versions(), "commit": _commit()})
        write_json(self.record, record)
        write_text(self.config, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def note_saved(self) -> None:
        if not (record := self.read_record())["saved"]:
            write_json(self.record, record | {"saved": True})

    def read_record(self) -> Any:
        record = read_json(self.record)
        require_format(self.record, record.get("format", 0), FORMAT)
        return record

    def read_config(self) -> Any:
        return upgraded_config(yaml.safe_load(self.config.read_bytes()))

    def read_metrics(self) -> Any:
        return read_json(self.metrics) if self.metrics.exists() else {}

    def read_history(self) -> list[dict[str, float]]:
        """One row per logged step. A line that a kill has cut short is passed over."""
        rows = []
        for line in self.history.read_bytes().splitlines() if self.history.exists() else []:
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    @property
    def _fixed_files(self) -> tuple[Path, ...]:
        return self.metrics, self.last, self.history, self.config, self.record

    def _has_saved(self) -> bool:
        """Format 1 does not record it, so there any result counts."""
        return bool(self.read_record().get("saved", self.metrics.exists() or self.checkpoints()))


def new_run_dir(name: str) -> str:
    return str(Path("runs", name, f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:4]}"))


def _versions() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in distributions(name=name)}


def _commit() -> str | None:
    """That of the git checkout in the working directory, marked `-dirty` if it has changes."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    return None
