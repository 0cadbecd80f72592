"""Starting the ranks. Each one runs the whole command, and they meet before anything is read or written."""

import logging
import os
import warnings

import torch
from lightning import Fabric
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.errors import UserError
from uda_seg.hardware import keep_freed_memory

# Lightning's advice that does not hold for an endless stream, a frozen teacher or a job of one task.
NOISE = "many workers|in eval mode at the start|`srun` command|resuming from a checkpoint that ended|LeafSpec"


def environment() -> list[ClusterEnvironment]:
    """Lightning takes a SLURM job's tasks for the ranks. In a job of one task, they are yet to be started."""
    alone = (
        SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) == 1 and "TORCHELASTIC_RUN_ID" not in os.environ
    )
    return [LightningEnvironment()] if alone else []


def placement(trainer: Config) -> Config:
    """The Trainer's keys that say where it runs."""
    accelerator = trainer["accelerator"]
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    return {"accelerator": accelerator, "devices": trainer["devices"], "num_nodes": trainer["num_nodes"]}


def launch(trainer: Config) -> torch.device:
    """Joins or starts the ranks that the `trainer` section asks for, and gives this rank's device."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", f"(?s).*({NOISE})")
    keep_freed_memory()
    try:
        fabric = Fabric(**placement(trainer), plugins=[*environment()])
    except (ValueError, TypeError, RuntimeError, MisconfigurationException) as error:
        raise UserError(f"trainer.devices={trainer['devices']} cannot be used: {error}") from error
    asked, started = fabric.world_size, int(os.environ.get("WORLD_SIZE", fabric.world_size))
    if asked != started:
        raise UserError(f"{started} ranks were started. Set trainer.devices (per node) and trainer.num_nodes to match.")
    if distributed.world_size() == 1:
        fabric.launch()
    return fabric.device
