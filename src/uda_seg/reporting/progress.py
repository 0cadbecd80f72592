"""The progress bar."""

import sys
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm


class StepBar(ProgressBar):
    """Steps, losses and the time left, across resumes. In a log file it writes twice a minute."""

    bar: tqdm[Any] | None = None
    enabled = True

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        pause = 0.2 if sys.stderr.isatty() else 30
        self.bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            unit="step",
            disable=not self.enabled,
            mininterval=pause,
            maxinterval=10 * pause,
            dynamic_ncols=True,
            smoothing=0.05,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        assert self.bar is not None
        losses = {name.removeprefix("loss/"): value for name, value in trainer.progress_bar_metrics.items()}
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
