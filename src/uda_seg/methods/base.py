"""The one base of all methods: a LightningModule that optimises the losses which a subclass yields."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import torch
from lightning.pytorch.utilities.parsing import collect_init_args
from torch import Tensor, nn

from uda_seg.data.batch import Batch, TargetBatch
from uda_seg.errors import UserError, require_range
from uda_seg.keys import FILLED, KEPT, ActsIf, Supplied
from uda_seg.methods import hparams
from uda_seg.methods.optimization import Optimization
from uda_seg.methods.parts import FourierStyle, Panels, PatchMasking
from uda_seg.methods.passes import Losses, Pass
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.methods.training_module import TrainingModule
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, cross_entropy, dice_loss, mean_over
from uda_seg.ops.masks import class_areas
from uda_seg.ops.photometric import Distortion
from uda_seg.ops.schedules import Constant, Schedule
from uda_seg.self_training.confidence import ConfidenceRule
from uda_seg.self_training.seen import Seen, Supervision
from uda_seg.self_training.teacher import MeanTeacher
from uda_seg.store.framing import Framing

Modules = Mapping[str, nn.Module] | Sequence[nn.Module] | None
IF_RESTYLED = ActsIf(lambda _, run: run.restyles, "Nothing is restyled, unless beta.value is set.")
IF_MASKED = ActsIf(lambda _, run: run.masks, "Nothing is masked, unless method.masking is set.")
IF_SELF_TRAINED = ActsIf(lambda _, run: run.self_trains, "This method has no teacher, unless method.masking is set.")
IF_DISTORTED = ActsIf(
    lambda _, run: run.masks or (run.kind.self_trains and run.kind.teacher_labels),
    "It is for mixed and masked images, and this method has neither. The source's is augment.distortion.",
)


class Method(TrainingModule):
    """A subclass writes `passes`. Each set of losses that it yields is back-propagated at once.

    These parts work with any method:

    - `beta` restyles the source with the target's amplitudes, in a square or rectangular `window`.
    - `masking` is the share of `mask_patch`-sized patches hidden in one more pass over the target (MIC).
    - `dice` is the weight of a Dice loss beside each cross-entropy. It counts a small class as much as a large one.
    - `losses` are modules that get each `Pass`, and return a scalar or None. DAP's `prior` is one of them.
    - The `teacher`, the `refiners` in order and the `confidence` rule make the pseudo-labels.
    - `source_distortion` augments the source; `distortion` is for the mixed and the masked images.
    - `framing` is how the trained model is applied: by default, at the target's working size.
    """

    reads: ClassVar[frozenset[str]] = frozenset({"target"})  # what batches hold besides the source: see TargetBatch
    self_trains: ClassVar[bool] = False  # whether it has a teacher, and calls `pseudo_labels`
    teacher_labels: ClassVar[bool] = True  # whether those start from the teacher's probabilities

    def __init__(
        self,
        model: Supplied[Segmenter],
        *,
        beta: Supplied[Schedule | float] = 0.0,
        window: Annotated[str, IF_RESTYLED] = "square",
        masking: float = 0.0,
        mask_patch: Annotated[int, IF_MASKED] = 32,
        dice: float = 0.0,
        losses: Modules = None,
        prior: Supplied[PriorLoss | None] = None,
        teacher: Annotated[MeanTeacher | None, FILLED, KEPT, IF_SELF_TRAINED] = None,
        refiners: Annotated[Modules, KEPT, IF_SELF_TRAINED] = None,
        confidence: Annotated[ConfidenceRule | None, FILLED, KEPT, IF_SELF_TRAINED] = None,
        distortion: Annotated[Distortion | None, FILLED, IF_DISTORTED] = None,
        source_distortion: Supplied[Distortion | None] = None,
        optimization: Supplied[Optimization | None] = None,
        framing: Supplied[Framing | None] = None,
        accumulate: Supplied[int] = 1,
        clip: Supplied[float | None] = None,
        compile: Supplied[bool] = False,
        cuda_graphs: Supplied[bool] = False,
    ) -> None:
        super().__init__(model, framing, optimization or Optimization(), accumulate, clip, compile, cuda_graphs)
        require_range("method.dice", dice, 0)
        outermost_call = collect_init_args(inspect.currentframe(), [], (Method,))[-1]  # type: ignore[arg-type]
        self.save_hyperparameters(hparams.described(outermost_call))

        self.style = FourierStyle(beta if callable(beta) else Constant(beta), window)
        self.masking = PatchMasking(masking, mask_patch)
        self.distortion, self.source_distortion = distortion or Distortion(), source_distortion
        self.dice, self.losses = dice, _by_name(losses)
        if prior is not None:
            self.losses["prior"] = prior
        self.teacher = teacher or MeanTeacher()
        self.refiners, self.confidence = _by_name(refiners), confidence or ConfidenceRule()
        self.has_teacher = self.self_trains or bool(self.masking)
        self.has_stopped_adapting = False  # set by a run's guard
        if self.has_teacher:
            self.teacher.attach(model)
        self.panels = Panels()
        self._pseudo_labels: Supervision | None = None

    # What a subclass writes.

    def passes(self, batch: Batch) -> Iterator[Losses]:
        """The method's algorithm: named losses, each a mean over the pass that it comes from."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Updates what follows the weights."""
        if self.has_teacher:
            self.teacher.update(self.model, self.teacher.momentum_at(self.draws.step, self.trainer.max_steps))

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str] | None:
        """The names of the passes that have labels under these `keys`, or None if that is not known."""
        return None

    # What a subclass calls.

    def student(self, name: str, images: Tensor, supervision: Supervision) -> Iterator[Pass]:
        """Runs the student on each accumulated piece of the images."""
        self.panels.show(name, images, supervision.labels)
        size = len(images) // self.accumulate
        for first in range(0, len(images), size):
            rows = slice(first, first + size)
            yield Pass(name, rows, images[rows], self.model(images[rows]), self.model.align_corners, supervision)

    def source_passes(self, images: Tensor, labels: Tensor) -> Iterator[Pass]:
        if self.source_distortion:
            images = self.source_distortion(images, self.draws, "source")
        return self.student("source", images, Supervision(labels, mean_over(labels != IGNORE)))

    def supervised(self, seen: Pass, weights: Tensor | None = None) -> dict[str, Tensor]:
        """The cross-entropy of a pass, with other `weights` if given, its Dice loss, and its `extra_losses`."""
        extra, weights = self.extra_losses(seen), seen.weights if weights is None else weights
        terms = {seen.name: self.acceleration.function(cross_entropy)(seen.logits, seen.labels, weights)}
        if self.dice:
            dice = self.acceleration.function(dice_loss)(seen.logits, seen.labels, seen.weights)
            terms[f"{seen.name}_dice"] = self.dice * dice
        return terms | extra

    def extra_losses(self, seen: Pass) -> dict[str, Tensor]:
        """Each of `losses` that acts on a pass."""
        values = {f"{seen.name}_{name}": loss(seen) for name, loss in self.losses.items()}
        return {name: value for name, value in values.items() if value is not None}

    def restyled(self, batch: Batch) -> Tensor:
        """The source images in the target's style."""
        beta = self.style.beta(self.progress, self.draws.per_batch("beta"))
        self.means.add("schedule/beta", beta)
        if beta == 0:
            return batch.source.images.float()
        self.panels.show("original", *batch.source)
        return self.style(batch.source.images, target_of(batch), beta)

    @torch.no_grad()
    def pseudo_labels(self, target: TargetBatch) -> Supervision:
        """Teacher, refiners, confidence rule. They run once per step."""
        if self._pseudo_labels is None:
            seen, inside = self.teacher_view(target)
            probabilities = seen.probabilities
            for refiner in self.refiners.values():
                probabilities = refiner(probabilities, seen)
            labels, weights = self.confidence(probabilities, inside)
            self._pseudo_labels = Supervision(labels.masked_fill(~seen.valid, IGNORE), weights * seen.valid)
            self.log_target(target, self._pseudo_labels.labels, probabilities)
        return self._pseudo_labels

    def teacher_view(self, target: TargetBatch) -> tuple[Seen, Tensor]:
        """What the refiners start from, and where that is no padding."""
        probabilities, output = self.teacher(target.images)
        seen = Seen(target.images, output.features, target.trusted, probabilities, self.model.align_corners)
        return seen, target.valid

    def log_target(self, target: TargetBatch, labels: Tensor, probabilities: Tensor) -> None:
        """Logs what the target is taken for, from every 16th pixel."""
        self.panels.show("target", target.images, labels)
        self.means.add("pseudo_labels/confidence", probabilities[..., ::4, ::4].amax(1).mean())
        sparse = labels[:, ::4, ::4]
        self.means.add("pseudo_label_share", class_areas(sparse).sum(0)[: len(self.model.classes)] / sparse.numel())

    @property
    def needs(self) -> frozenset[str]:
        """`reads`, and what the parts add to it."""
        return self.reads | {"target"} if self.has_teacher or self.style else self.reads

    @property
    def progress(self) -> float:
        """From 0 at the first step to 1 at the last."""
        return self.draws.step / max(1, self.trainer.max_steps - 1)

    @property
    def is_adapting(self) -> bool:
        return self.teacher.has_started(self.draws.step, self.trainer.max_steps) and not self.has_stopped_adapting

    @property
    def is_self_training(self) -> bool:
        return self.is_adapting and self.draws.step in self.teacher.labelling_steps(self.trainer.max_steps)

    def all_losses(self, batch: Batch) -> Iterator[Losses]:
        self._pseudo_labels = None
        yield from self.passes(batch)
        if self.masking and self.is_self_training:
            target = target_of(batch)
            distorted = self.distortion(target.images.float(), self.draws, "masked")
            masked = self.masking(distorted, self.model.mean, self.draws)
            yield from map(self.supervised, self.student("masked", masked, self.pseudo_labels(target)))

    def logged_parts(self) -> list[tuple[str, nn.Module]]:
        return [*super().logged_parts(), *self.refiners.items()]


def target_of(batch: Batch) -> TargetBatch:
    if batch.target is None:
        raise UserError("This method reads target images, and the batch has none. List `target` in its `reads`.")
    return batch.target


def _by_name(modules: Modules) -> nn.ModuleDict:
    if isinstance(modules, Mapping):
        return nn.ModuleDict(modules)
    return nn.ModuleDict({type(module).__name__.lower(): module for module in modules or ()})
