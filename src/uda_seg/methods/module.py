"""A Segmenter as a LightningModule: all that a method does besides training."""

from collections.abc import Mapping
from typing import Any, Self

from lightning import LightningModule
from torch import Tensor

from uda_seg import distributed
from uda_seg.data.batch import Fault
from uda_seg.errors import UserError
from uda_seg.hardware import PRECISIONS, choose_precision
from uda_seg.inference.predictor import Predictor
from uda_seg.inference.scoring import ConfusionMatrix, flattened, summarise
from uda_seg.methods import hparams
from uda_seg.models.segmenter import Segmenter
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing


class SegmentationModule(LightningModule):
    """It predicts, validates, and writes checkpoints that stand alone."""

    def __init__(self, model: Segmenter, framing: Framing | None) -> None:
        super().__init__()
        self.model, self.framing = model, framing
        self.confusion = ConfusionMatrix(len(model.classes))
        self.unreadable: str | None = None  # why an image was left out of a validation

    def setup(self, stage: str) -> None:
        data = self._data
        if self.framing is None and hasattr(data, "target"):
            self.framing = Framing.of(data)
        for network in self._networks:
            network.autocast = PRECISIONS[choose_precision(self.device, self.trainer.precision)]

    def log_row(self, row: Mapping[str, float]) -> None:
        """Logs values that all ranks agree on, at the number of steps done."""
        is_fitting = self.trainer.state.fn == "fit"
        for name, value in row.items():
            is_loss, to_loggers = name.startswith("loss/"), False if is_fitting else None
            self.log(name, float(value), prog_bar=is_loss, logger=to_loggers, rank_zero_only=True)
        # While fitting, `self.log` would skip the first and the last step, and repeat a value until it is replaced.
        for logger in self.loggers if is_fitting and row and not self.trainer.sanity_checking else ():
            logger.log_metrics(dict(row), self.global_step)

    # Prediction.

    def forward(self, images: Tensor) -> Tensor:
        """Logits (N, C, H, W) at the images' size, from RGB pixels of 0 to 255."""
        return self.model.resize(self.model(images).logits, images.shape[2:])

    def predictor(self) -> Predictor:
        """The student as it is now, with its framing. It shares the weights, and the training or eval mode."""
        return Predictor([(self.model, self.framing or Framing())])

    def predict_step(self, batch: Any) -> Tensor:
        """Class indices (N, H, W) of uint8 images, which may come first in a tuple."""
        return self.predictor().predict(batch if isinstance(batch, Tensor) else batch[0])

    # Validation.

    def on_validation_start(self) -> None:
        self.confusion.reset()
        for buffer in self.model.buffers():  # without sync_batchnorm, each rank has its own running statistics
            distributed.broadcast(buffer)

    def validation_step(self, batch: Any) -> None:
        if isinstance(batch, Fault):
            self.unreadable = batch.message
        elif batch:
            self.confusion.update(self.predict_step(batch), batch[1])

    def on_validation_epoch_end(self) -> None:
        self.unreadable = next(filter(None, distributed.all_gather(self.unreadable)), None)
        if self.unreadable:
            return
        data = self._data
        on_source = hasattr(data, "held_back") and not data.validation.samples
        means = data.source.means if hasattr(data, "held_back") and not on_source else None
        metrics = summarise(self.confusion.compute(), self.model.classes, means)
        self.log_row(flattened(metrics, "source" if on_source else "target"))

    def on_validation_end(self) -> None:
        if self.unreadable:  # only now, after the callbacks have had the chance to save
            raise UserError(self.unreadable)

    on_test_start, test_step = on_validation_start, validation_step
    on_test_epoch_end, on_test_end = on_validation_epoch_end, on_validation_end

    # Checkpoints.

    def on_save_checkpoint(self, content: dict[str, Any]) -> None:
        content |= checkpoint.header(self.model, self.framing or Framing())

    def on_load_checkpoint(self, content: dict[str, Any]) -> None:
        content |= checkpoint.upgraded(content)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **given: Any) -> Self:  # type: ignore[override]
        """Rebuilds the model and the parts from their hyperparameters, but for those that are `given`."""
        content = checkpoint.read(checkpoint_path)
        arguments = {"framing": checkpoint.framing_of(content), "weights_only": True} | given
        return super().load_from_checkpoint(content["path"], *args, **hparams.arguments_of(content, arguments))

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def _networks(self) -> list[Segmenter]:
        return [module for module in self.modules() if isinstance(module, Segmenter)]
