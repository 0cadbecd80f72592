"""One training run, from its config to its scores."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.config.overrides import Request
from uda_seg.config.settings import complete, training_config
from uda_seg.data.datamodule import AdaptationDataModule, share_of_batch
from uda_seg.errors import Interrupted, UserError
from uda_seg.hardware import choose_precision, describe
from uda_seg.inference.scoring import Metrics
from uda_seg.methods.base import Method
from uda_seg.reporting.loggers import History, Wandb
from uda_seg.reporting.monitor import Throughput, Watch
from uda_seg.reporting.progress import StepBar
from uda_seg.store import checkpoint
from uda_seg.store.recipe import recipe, require_same
from uda_seg.store.run_folder import RunFolder, new_run_dir
from uda_seg.training.building import build_data, build_method
from uda_seg.training.launch import environment, launch, placement
from uda_seg.training.outcome import conclude, say
from uda_seg.training.saving import AtomicCheckpoints, Survival, handling_signals
from uda_seg.training.sizing import settle


def fit(*overrides: str, config_dir: str | None = None) -> Metrics:
    """Trains as `uda-seg train` does with these overrides, and returns the content of `metrics.json`."""
    return train(training_config(Request(overrides, config_dir)))


def train(config: Config) -> Metrics:
    if config["resume"] and not config["run_dir"]:
        raise UserError("resume=true needs the run's folder. Pass run_dir=FOLDER, from the first start on.")
    device = launch(config["trainer"])
    config["run_dir"] = distributed.on_rank_zero(lambda: config["run_dir"] or new_run_dir(config["name"]))
    folder = RunFolder(config["run_dir"])
    distributed.on_rank_zero(lambda: folder.require_free(config["resume"], config["overwrite"]))
    resumed = checkpoint.read(folder.last) if config["resume"] and folder.last.exists() else None
    settle(config, device, resumed and resumed["config"])
    if resumed:
        fix = "Resume with its settings, or start another run_dir; init= starts it from these weights."
        require_same(recipe(complete(resumed["config"])), recipe(config), str(folder.last), fix)
    data, method = _prepare(config, resumed)
    resumes = resumed is not None
    del resumed  # Lightning reads its own copy, and this one would stay in memory for the whole run
    watch, survival = _callbacks(config, folder, data, method)
    trainer = _trainer(config, device, folder, [survival, Throughput(), watch])
    with _claim(folder, config, fresh=not resumes), _wandb(folder, config) as wandb:
        trainer.loggers += [wandb] if wandb else []
        say(_summary(config, data, method, f"{describe(device)} × {distributed.world_size()}, {trainer.precision}"))
        _fit(trainer, method, data, survival, folder.last if resumes else None)
        return conclude(folder, data, device, watch, wandb, trainer.global_step)


def _prepare(config: Config, resumed: Config | None) -> tuple[AdaptationDataModule, Method]:
    """The source is checked before any weights are fetched, and all of it before the folder is touched."""
    data = build_data(config)
    share_of_batch(data.batch_size, distributed.world_size(), config["trainer"]["accumulate_grad_batches"])
    distributed.on_all_ranks(data.verify_labelled)
    method = build_method(config, data, resumed)
    distributed.on_all_ranks(lambda: data.verify_target(method.needs))
    return data, method


@contextmanager
def _claim(folder: RunFolder, config: Config, fresh: bool) -> Iterator[None]:
    def claim() -> None:
        stack.enter_context(folder.locked())
        folder.require_free(config["resume"], config["overwrite"])
        if fresh and folder.last.exists() and not config["overwrite"]:
            raise UserError(f"Another run has just written {folder.last}. Start again to resume it.")
        if fresh:
            folder.clear()
        folder.begin(config)

    with ExitStack() as stack:
        distributed.on_rank_zero(claim)
        yield


@contextmanager
def _wandb(folder: RunFolder, config: Config) -> Iterator[Wandb | None]:
    if not config["logger"]:
        yield None
        return
    run = {
        "id": folder.read_record()["id"],
        "name": f"{config['name']}/{folder.path.resolve().name}",
        "config": config,
    }
    logger, exit_code = Wandb(folder.path, **config["logger"], **run), 1
    try:
        yield logger
        exit_code = 0
    finally:
        logger.finish(exit_code)


def _callbacks(config: Config, folder: RunFolder, data: AdaptationDataModule, method: Method) -> tuple[Watch, Survival]:
    steps = config["trainer"]["max_steps"]
    snapshots = sorted({steps * (n + 1) // (config["snapshots"] + 1) for n in range(config["snapshots"])} - {0})
    watch = Watch(folder, [*snapshots, steps], data.target_pool if "target" in method.needs else None)
    return watch, Survival(folder, config, snapshots)


def _fit(
    trainer: Trainer, method: Method, data: AdaptationDataModule, survival: Survival, resumed: Path | None
) -> None:
    try:
        with handling_signals(survival.on_signal):
            trainer.fit(method, datamodule=data, ckpt_path=resumed, weights_only=True)
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The device ran out of memory. Keep the crop, and pass trainer.accumulate_grad_batches=2 to split "
            "each batch, or model.checkpointing=true to recompute activations."
        ) from error
    if survival.signalled:
        raise Interrupted(survival.signalled, "Training is complete; resume=true scores it.")


def _trainer(config: Config, device: torch.device, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    section = config["trainer"] | placement(config["trainer"])
    for key in ("accumulate_grad_batches", "gradient_clip_val"):  # the method does these
        del section[key]
    section["precision"] = choose_precision(device, section["precision"])
    if section["val_check_interval"] is None:
        section["limit_val_batches"] = 0
    defaults = {
        "sync_batchnorm": device.type == "cuda" and distributed.world_size() > 1,
        "benchmark": not section.get("deterministic"),
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
    }
    try:
        return Trainer(
            **defaults | section,
            callbacks=[*callbacks, StepBar()] if section.get("enable_progress_bar", True) else callbacks,
            logger=[History(folder)],
            plugins=[AtomicCheckpoints(), *environment()],
            default_root_dir=folder.path,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            enable_checkpointing=False,
            use_distributed_sampler=False,
        )
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise UserError(f"A trainer key has a value that Lightning refuses: {error}") from error


def _summary(config: Config, data: AdaptationDataModule, method: Method, hardware: str) -> str:
    excluded = sum(listing.excluded for listing in data.source_listings)
    source = f"{len(data.source_pool.samples)} images of {data.source.name}, {excluded} left out as bad or excluded"
    target = f"{len(data.target_pool.samples)} unlabelled images" if "target" in method.needs else "not trained on"
    lines = {
        "Run": f"{type(method).__name__}, {config['trainer']['max_steps']} steps, in {config['run_dir']}",
        "Source": f"{source}, {len(data.held_back.samples)} held back; working size {data.source.size or 'native'}",
        "Target": f"{target}, {len(data.validation.samples)} to score on; working size {data.target.size or 'native'}",
        "Batch": f"{data.batch_size} crops of {data.crop[0]}×{data.crop[1]} per domain",
        "Device": hardware,
        "Cache": data.cache,
    }
    return "\n".join(f"{name:8}{line}" for name, line in lines.items())
