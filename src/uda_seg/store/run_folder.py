"""The format of a run's folder."""

import json
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml

from uda_seg.errors import UserError
from uda_seg.files import PARTIAL, read_json, require_format, write_json, write_text

FORMAT = 1
PACKAGES = ("uda-seg", "torch", "torchvision", "lightning", "timm", "hydra-core", "numpy", "pillow")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record, self.config, self.metrics = (
            self.path / name for name in ("run.json", "config.yaml", "metrics.json")
        )
        self.last, self.history = self.path / "last.ckpt", self.path / "history.jsonl"
        self.snapshots, self.pictures, self.wandb = (self.path / name for name in ("snapshots", "pictures", "wandb"))

    @classmethod
    def find(cls, root: str | Path) -> list["RunFolder"]:
        """The run at `root`, or those below it."""
        runs = [cls(record.parent) for record in sorted(Path(root).rglob("run.json"))]
        if not runs:
            raise UserError(f"{root} holds no run. Give the run_dir of a run, a sweep or a pipeline.")
        for run in runs:
            run.read_record()
        return runs

    def contents(self) -> list[Path]:
        """What a run has written here, or would replace. The record comes last, so it is removed last."""
        files = (
            self.metrics,
            self.last,
            self.snapshots,
            self.pictures,
            self.wandb,
            self.history,
            self.config,
            self.record,
        )
        return [path for path in files if path.exists()]

    def require_free(self, resume: bool, overwrite: bool) -> None:
        if (taken := self.contents()) and not self.record.exists():
            raise UserError(f"{taken[0]} exists and is not a run's. Choose another run_dir.")
        if taken and not (resume or overwrite):
            raise UserError(f"{self.path} holds a run. Choose another run_dir, or pass resume=true or overwrite=true.")

    @contextmanager
    def locked(self, name: str = ".lock") -> Iterator[None]:
        """Keeps other runs out. The kernel frees this kind of lock with its process, and workers do not inherit it."""
        import fcntl

        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:
                raise UserError(
                    f"Another run is writing to {self.path}. Stop it, or choose another run_dir."
                ) from error
            yield

    def clear(self) -> None:
        for path in self.contents():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def begin(self, config: Mapping[str, Any]) -> None:
        """Records a start or a resume, and sweeps up after a killed save."""
        for path in self.path.rglob(f".*{PARTIAL}"):
            path.unlink()
        record: Any = (
            self.read_record()
            if self.record.exists()
            else {"format": FORMAT, "id": uuid.uuid4().hex[:12], "starts": []}
        )
        record["starts"].append({"versions": _versions(), "commit": _commit()})
        write_json(self.record, record)
        write_text(self.config, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def read_record(self) -> Any:
        record = read_json(self.record)
        require_format(self.record, record.get("format", 0), FORMAT)
        return record

    def read_config(self) -> Any:
        return yaml.safe_load(self.config.read_bytes())

    def read_metrics(self) -> Any:
        return read_json(self.metrics) if self.metrics.exists() else {}

    def read_history(self) -> list[dict[str, float]]:
        """One row per logged step. A line that a kill has cut short is passed over."""
        rows = []
        for line in self.history.read_bytes().splitlines() if self.history.exists() else []:
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step_{step:06d}.ckpt"

    def checkpoints(self) -> list[Path]:
        return [*sorted(self.snapshots.glob("*.ckpt")), *self.path.glob(self.last.name)]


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
