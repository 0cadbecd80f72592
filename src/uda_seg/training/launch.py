"""Starting the ranks. Each one runs the whole command, and they meet before anything is read or written."""

import logging
import os
import warnings
from typing import Any

import torch
from lightning import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from uda_seg import distributed
from uda_seg.config.schema import TrainerConfig
from uda_seg.errors import UserError
from uda_seg.hardware import keep_freed_memory

# Lightning's advice that does not hold for an endless stream, a frozen teacher or a job of one task.
NOISE = "many workers|in eval mode at the start|`srun` command|resuming from a checkpoint that ended|LeafSpec"


class OneDevicePerTask(SLURMEnvironment):
    """Each SLURM task is a rank with one device. Lightning sees each as a node, so a task may see only its own GPU."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """The tasks may be spread over the nodes in any way."""


def slurm_tasks() -> int:
    """The processes that srun has started, or 0 where SLURM does not start the ranks."""
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in os.environ:
        return 0
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return 1 if in_batch_script or "SLURM_PROCID" not in os.environ else int(os.environ["SLURM_NTASKS"])


def placement(trainer: TrainerConfig) -> dict[str, Any]:
    """The arguments of a Fabric or a Trainer that say where it runs."""
    accelerator = trainer.accelerator
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    place: dict[str, Any] = {
        "accelerator": accelerator,
        "devices": trainer.devices,
        "num_nodes": trainer.num_nodes,
        "plugins": [],
    }
    tasks = slurm_tasks()
    if tasks == 1:  # Lightning would take the task for the only rank, where the others are yet to be started
        place["plugins"] = [LightningEnvironment()]
    elif tasks > 1 and trainer.devices == 1:
        place |= {"num_nodes": tasks, "strategy": "ddp", "plugins": [OneDevicePerTask(auto_requeue=False)]}
        if accelerator != "cpu" and torch.cuda.device_count() > 1:
            place["devices"] = [int(os.environ["SLURM_LOCALID"]) % torch.cuda.device_count()]
    return place


def launch(trainer: TrainerConfig) -> torch.device:
    """Joins or starts the ranks that the `trainer` section asks for, and gives this rank's device."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", f"(?s).*({NOISE})")
    keep_freed_memory()
    try:
        fabric = Fabric(**placement(trainer))
        started = max(slurm_tasks(), int(os.environ.get("WORLD_SIZE", 1)))
        if started not in (1, fabric.world_size):
            raise ValueError(
                f"{started} ranks were started. Set trainer.devices (per node) and trainer.num_nodes to match."
            )
        if distributed.world_size() == 1:
            fabric.launch()
    except (ValueError, TypeError, RuntimeError, MisconfigurationException) as error:
        given = f"trainer.accelerator={trainer.accelerator} trainer.devices={trainer.devices}"
        raise UserError(f"{given} cannot be used: {error}") from error
    return fabric.device


def cpus_per_rank(trainer: TrainerConfig) -> int:
    """Of those that this process may use, which a scheduler often holds far below the node's."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if slurm_tasks() > 1 and "SLURM_CPUS_PER_TASK" in os.environ:
        return min(allowed, int(os.environ["SLURM_CPUS_PER_TASK"]))
    nodes = int(os.environ.get("SLURM_NNODES", 1)) if slurm_tasks() > 1 else trainer.num_nodes
    return max(1, allowed // max(1, distributed.world_size() // nodes))
