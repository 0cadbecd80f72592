"""The Trainer of a run, and the failures of its fit that a user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from uda_seg import distributed
from uda_seg.config.schema import TrainerConfig
from uda_seg.errors import UserError
from uda_seg.hardware import choose_precision
from uda_seg.models.sync_batch_norm import SyncBatchNorm
from uda_seg.reporting.loggers import History
from uda_seg.reporting.progress import StepBar
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.launch import placement
from uda_seg.training.saving import AtomicCheckpoints


def build_trainer(config: TrainerConfig, device: torch.device, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    arguments = asdict(config) | placement(config)
    for key in ("accumulate_grad_batches", "gradient_clip_val", "compile", "cuda_graphs", "sync_batchnorm"):
        del arguments[key]  # not the Trainer's work
    arguments["plugins"].append(AtomicCheckpoints())
    if config.sync_batchnorm and distributed.world_size() > 1:
        arguments["plugins"].append(SyncBatchNorm())
    arguments |= {
        "precision": choose_precision(device, config.precision),
        "benchmark": not config.deterministic if config.benchmark is None else config.benchmark,
        "limit_val_batches": config.limit_val_batches if config.val_check_interval else 0,
    }
    try:
        return Trainer(
            **arguments,
            callbacks=[*callbacks, StepBar()] if config.enable_progress_bar else callbacks,
            logger=[History(folder)],
            default_root_dir=folder.path,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            enable_checkpointing=False,
            use_distributed_sampler=False,
        )
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise UserError(f"A trainer key has a value that Lightning refuses: {error}") from error


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The device ran out of memory. Keep the crop, and pass trainer.accumulate_grad_batches=2 to split "
            "each batch, or model.checkpointing=true to recompute activations."
        ) from error
    except ValueError as error:
        if "Expected more than 1 value per channel" not in str(error):
            raise
        raise UserError(
            "A batch norm gets a single value per channel, and so has no statistics. Raise batch_size or crop."
        ) from error
