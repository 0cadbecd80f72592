"""The part of a method that validates, and that makes its checkpoints stand alone."""

from typing import Any

from uda_seg import distributed
from uda_seg.data.batch import Fault, SourceBatch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor
from uda_seg.inference.scoring import ConfusionMatrix, flattened, summarise
from uda_seg.methods.engine import Engine
from uda_seg.models.segmenter import Segmenter
from uda_seg.store.checkpoint import Framing, header


class ScoredEngine(Engine):
    """`framing` is how the model is applied once trained: by default, at the target's working size."""

    def __init__(self, model: Segmenter, *, framing: Framing | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._framing = framing
        self.confusion = ConfusionMatrix(len(model.classes))
        self.unreadable: str | None = None  # why an image was left out of a validation

    @property
    def framing(self) -> Framing:
        return self._framing or Framing.of(self._data)

    def predictor(self) -> Predictor:
        """The student as it is now. It shares the weights, and the training or eval mode."""
        return Predictor([(self.model, self.framing)])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= header(self.model, self.framing)

    def on_validation_start(self) -> None:
        self.confusion.reset()
        for buffer in self.model.buffers():  # on CPUs each rank has its own running statistics
            distributed.broadcast(buffer)

    def validation_step(self, batch: SourceBatch | Fault | None) -> None:
        if isinstance(batch, Fault):
            self.unreadable = batch.message
        elif batch:
            self.confusion.update(self.predictor().segment(batch.images).labels, batch.labels)

    def on_validation_epoch_end(self) -> None:
        self.unreadable = next(filter(None, distributed.all_gather(self.unreadable)), None)
        if self.unreadable:
            return
        on_target = bool(self._data.validation.samples)
        metrics = summarise(
            self.confusion.compute(), self.model.classes, self._data.source.means if on_target else None
        )
        row = flattened(metrics, "target" if on_target else "source")
        if not self.trainer.sanity_checking:
            self.publish(row)

    def on_validation_end(self) -> None:
        if self.unreadable:  # only now, after the callbacks have had the chance to save
            raise UserError(self.unreadable)

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]
