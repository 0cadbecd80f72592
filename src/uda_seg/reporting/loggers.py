"""Where a run's numbers and pictures go: a local history, and W&B."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from uda_seg.data.classes import Pixels
from uda_seg.files import write_text
from uda_seg.store.run_folder import RunFolder

STEP = "trainer/global_step"


class History(Logger):
    """Appends to a run's `history.jsonl`, which reports are made from."""

    name, version = "history", ""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    @rank_zero_only
    def rewind(self, step: int) -> None:
        """Forgets the steps that a resumed run takes again."""
        rows = [row for row in self.folder.read_history() if row["step"] <= step]
        write_text(self.folder.history, "".join(json.dumps(row) + "\n" for row in rows))

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        with (
            suppress(OSError),
            self.folder.history.open("a") as file,
        ):  # a full disk is reported by the next save
            file.write(json.dumps({"step": step, **metrics}) + "\n")

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run's folder has them already."""


class Wandb(WandbLogger):
    """A WandbLogger that stays on this machine unless `mode` is online, and whose failure never ends a run."""

    def __init__(
        self,
        folder: Path,
        mode: str = "offline",
        project: str = "uda_seg",
        entity: str | None = None,
        group: str | None = None,
        tags: Sequence[str] | None = None,
        **run: Any,
    ) -> None:
        if mode != "online":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.mode, self.working = mode, True
        settings = {"silent": mode != "online", "console": "off"}
        super().__init__(
            save_dir=folder.resolve(),
            project=project,
            entity=entity,
            group=group,
            tags=tags,
            mode=mode,
            settings=settings,
            **run,
        )

    @property
    def experiment(self) -> Any:
        """The W&B run; None on other ranks, and if it could not start."""
        self._attempt(lambda run, wandb: None)
        return self._experiment

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are given when the run starts."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._attempt(lambda run, wandb: run.log({**metrics, STEP: step}))

    def log_panels(self, panels: Mapping[str, tuple[Pixels, Pixels]], classes: Sequence[str], step: int) -> None:
        """Images with W&B's mask overlays."""
        names = dict(enumerate(classes))

        def log(run: Any, wandb: Any) -> None:
            images = {
                f"images/{name}": wandb.Image(pixels, masks={"labels": {"mask_data": labels, "class_labels": names}})
                for name, (pixels, labels) in panels.items()
            }
            run.log({**images, STEP: step})

        self._attempt(log)

    def log_confusion(self, confusion: Sequence[Sequence[int]], classes: Sequence[str], step: int) -> None:
        cells = [
            [true, predicted, count]
            for true, row in zip(classes, confusion, strict=True)
            for predicted, count in zip(classes, row, strict=True)
        ]
        columns = ["Actual", "Predicted", "nPredictions"]

        def log(run: Any, wandb: Any) -> None:
            chart = wandb.plot_table(
                "wandb/confusion_matrix/v1",
                wandb.Table(columns, cells),
                {name: name for name in columns},
                {"title": "Pixels"},
            )
            run.log({"score/confusion": chart, STEP: step})

        self._attempt(log)

    def log_sweep(self, rows: Sequence[tuple[str, float | None, float]]) -> None:
        """A table of each job's name, β and mIoU, and a chart of mIoU against β."""

        def log(run: Any, wandb: Any) -> None:
            columns = ["job", "beta", "mIoU"]
            run.log({"sweep/jobs": wandb.Table(columns, [list(row) for row in rows])})
            if points := [list(row) for row in rows if row[1] is not None]:
                run.log(
                    {
                        "sweep/miou_against_beta": wandb.plot.scatter(
                            wandb.Table(columns, points), "beta", "mIoU", "mIoU against β"
                        )
                    }
                )

        self._attempt(log)

    def finalize(self, status: str) -> None:
        """The run stays open for the final scores, until `finish`."""

    def finish(self, exit_code: int) -> None:
        self.working = self._experiment is not None
        self._attempt(lambda run, wandb: run.finish(exit_code))

    @rank_zero_only
    def _attempt(self, action: Callable[[Any, Any], object]) -> None:
        if not self.working:
            return
        try:
            import wandb

            if self._experiment is None:
                self._start(wandb)
            action(self._experiment, wandb)
        except Exception as error:
            self.working = False
            print(f"W&B failed, and the run goes on without it: {error}", file=sys.stderr)

    def _start(self, wandb: Any) -> None:
        if self.mode == "online" and not wandb.login(prompt=False):
            print("W&B has no login, so it logs offline. Run `wandb login`, then `wandb sync`.", file=sys.stderr)
            self.mode = "offline"
        self._wandb_init.pop("anonymous", None)  # W&B warns of it, and Lightning always passes it
        self._experiment = run = wandb.init(
            **self._wandb_init | {"mode": self.mode, "resume": "allow", "reinit": "create_new"}
        )
        run.define_metric(STEP, hidden=True)
        run.define_metric("*", step_metric=STEP)
