"""The keys of a training run. A `Part[X]` has the parameters of X as its keys, or those of its `_target_`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from uda_seg.config import checking
from uda_seg.config.sections import Also, Key, Part, keys_of
from uda_seg.data.cache import Cache
from uda_seg.data.domain import Domain
from uda_seg.data.formats.images import WorkingSize
from uda_seg.data.views import Augmentation
from uda_seg.errors import UnreadKey, UserError, require_choice, require_count, require_range
from uda_seg.keys import FREE, KEPT, ActsIf, Free, KeysOf, Supplied
from uda_seg.methods.base import Method
from uda_seg.methods.optimization import Optimization
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.photometric import Distortion
from uda_seg.ops.schedules import Constant

Auto = Literal["auto"]
WITH_WANDB = ActsIf(lambda logger, _: logger.mode, "Choose logger=wandb.")
WHEN_ADAPTING_LATE = ActsIf(
    lambda _, run: run.self_trains and run.method.teacher.keys.get("start"),
    "It compares with the model from before self-training, so it needs method.teacher.start.",
)
WHEN_VALIDATING = ActsIf(lambda trainer, _: trainer.val_check_interval, "Set trainer.val_check_interval too.")


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """The arguments of Lightning's Trainer that have a meaning for an endless stream, and two ways to go faster."""

    max_steps: int | Auto = 40000
    gradient_clip_val: float | None = None
    accumulate_grad_batches: Free[int] = 1  # the pieces of each batch; batch_size stays the step's total
    accelerator: Free[str] = "auto"
    devices: Free[int | Sequence[int] | str] = 1  # per node
    num_nodes: Free[int] = 1
    strategy: Free[str] = "auto"
    sync_batchnorm: Free[bool] = True
    precision: Free[int | str] = "auto"
    compile: Free[bool] = False
    cuda_graphs: Free[bool] = False
    deterministic: Free[bool | Literal["warn"] | None] = None
    benchmark: Free[bool | None] = None
    val_check_interval: Free[int | None] = None  # steps between scores; the last model is always scored
    limit_val_batches: Annotated[int | float | None, FREE, WHEN_VALIDATING] = None
    num_sanity_val_steps: Annotated[int, FREE, WHEN_VALIDATING] = 0
    log_every_n_steps: Free[int] = 20
    enable_progress_bar: Free[bool] = True
    enable_model_summary: Free[bool] = False
    profiler: Free[str | None] = None
    detect_anomaly: Free[bool] = False

    def __post_init__(self) -> None:
        for key in ("max_steps", "accumulate_grad_batches", "num_nodes", "val_check_interval", "log_every_n_steps"):
            if getattr(self, key) not in ("auto", None):
                require_count(f"trainer.{key}", getattr(self, key))
        if self.strategy not in ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false"):
            raise UserError(
                f"trainer.strategy={self.strategy} is not supported: each rank must hold the whole model, and run the "
                "whole command. Pass trainer.strategy=ddp; model.checkpointing=true saves memory."
            )


@dataclass(frozen=True, kw_only=True)
class LoggerConfig:
    """W&B. With no `mode` there is only the history in the run's folder."""

    mode: str | None = None
    project: Annotated[str, WITH_WANDB] = "uda_seg"
    entity: Annotated[str | None, WITH_WANDB] = None
    group: Annotated[str | None, WITH_WANDB] = None
    tags: Annotated[Sequence[str] | None, WITH_WANDB] = None

    def __post_init__(self) -> None:
        if self.mode is not None:
            require_choice("logger.mode", self.mode, ["offline", "online", "disabled"])


@dataclass
class _AutoSize:
    size: WorkingSize | Auto = None


@dataclass
class _SourceDistortion:
    distortion: Distortion | None = None


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    name: Free[str | None] = None  # by default the experiment's
    data_root: Free[str | Path] = "data"  # or $UDA_SEG_DATA
    run_dir: Free[str | Path | None] = None  # by default a new folder under runs/
    resume: Free[bool] = False
    overwrite: Free[bool] = False
    seed: int = 0

    source: Annotated[Part[Domain], Also(_AutoSize)]
    target: Annotated[Part[Domain], Also(_AutoSize)]
    labelled: Annotated[Part[Domain] | None, Also(_AutoSize)] = None  # a few target images with labels to train on
    classes: Sequence[str] | None = None  # by default the names in source.label_map
    batch_size: int = 2  # images per domain, over all ranks
    crop: int | Sequence[int] | Auto = (512, 512)
    augment: Annotated[Part[Augmentation], Also(_SourceDistortion)]
    sampling: Part[Any] | None = None
    pseudo_labels: str | Path | None = None  # a folder that a pipeline has labelled
    workers: Free[int | Auto] = "auto"
    cache: Free[Part[Cache]]

    model: Part[Segmenter]
    init: str | Path | None = None  # a checkpoint whose weights start the run
    method: Part[Method]
    beta: Part[Any] | None = None
    prior: Annotated[Part[Any] | None, Also(PriorLoss)] = None
    guard: Annotated[float, KEPT, WHEN_ADAPTING_LATE] = 0  # the factor by which adapting may move a sure class's share
    optimizer: Optimization
    test: Annotated[Any, KeysOf("uda_seg.store.framing.Framing")]  # by default, the target's working size

    trainer: TrainerConfig
    logger: Free[LoggerConfig]
    checkpoint_every: Free[int | None] = None  # steps
    checkpoint_minutes: Free[float] = 10
    snapshots: Free[int] = 4

    given: Supplied[frozenset[str]] = frozenset()  # the keys that the user set
    method_name: Supplied[str | None] = None

    def __post_init__(self) -> None:
        if self.target.labels:
            advice = "To be scored on them, pass them as target.val_labels; `finetune` trains on a few."
            raise UnreadKey("target.labels", advice)
        if not (isinstance(self.method.target, type) and issubclass(self.method.target, Method)):
            raise UserError(f"method._target_={self.method.target} is not a subclass of uda_seg.Method.")
        if self.guard:
            require_range("guard", self.guard, 1)
        require_count("snapshots", self.snapshots, 0)
        require_range("checkpoint_minutes", self.checkpoint_minutes, 0)
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
        if self.resume and self.overwrite:
            raise UserError("resume=true keeps a run and overwrite=true replaces it. Pass one of them.")

    @classmethod
    def of(cls, tree: Mapping[str, Any]) -> Self:
        """The reverse of `plain`. It checks each key, and fills in those that are missing."""
        config: Self = checking.typed(SCHEMA, checking.complete(SCHEMA, tree))
        return config

    def plain(self) -> dict[str, Any]:
        return {name: checking.plain(getattr(self, name)) for name in keys_of(TrainConfig)}

    @property
    def kind(self) -> Any:
        """The method's class. With the facts below, it decides which keys have an effect."""
        return self.method.target

    @property
    def masks(self) -> bool:
        return bool(self.method.keys.get("masking"))

    @property
    def self_trains(self) -> bool:
        return bool(self.kind.self_trains or self.masks)

    @property
    def restyles(self) -> bool:
        return self.beta is not None and self.beta.build() != Constant(0)

    @property
    def reads_target(self) -> bool:
        return "target" in self.kind.reads or self.restyles or self.masks


SCHEMA = Key(TrainConfig)
