"""One job of a sweep, as a process of its own that lives no longer than the sweep."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from uda_seg.config.overrides import key_of
from uda_seg.config.text import restore
from uda_seg.files import digest
from uda_seg.training.saving import handling_signals

PR_SET_PDEATHSIG = 1
REQUEUE_SECONDS = 120  # how long SLURM's SIGTERM may come before the signal on which submitit requeues


@dataclass
class Job:
    """What Hydra's launcher calls, here or on a cluster. It gives the job's folder name and exit code."""

    root: Path
    swept: Sequence[str]
    config_dir: str | None
    signalled: int = 0
    launch: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, _: Any) -> tuple[str, int]:
        overrides = [restore(each).lstrip("+") for each in HydraConfig.get().overrides.task]
        name = job_name([each for each in overrides if key_of(each) in self.swept])
        if self.signalled:
            return name, 128 + self.signalled
        if self._has_started_before(name):
            overrides += ["overwrite=false", "resume=true"]
        options = ["--config-dir", self.config_dir] if self.config_dir else []
        (self.root / name).mkdir(parents=True, exist_ok=True)  # a path that exists is taken literally
        return name, self._run([*overrides, f"run_dir={self.root / name}", *options])

    def _run(self, arguments: list[str]) -> int:
        requeue, received = signal.getsignal(signal.SIGUSR2), set()  # submitit's handler, if it runs this job
        command = [sys.executable, "-m", "uda_seg.train", *arguments]
        with subprocess.Popen(command, preexec_fn=_stop_with_parent) as process:

            def forward(number: int, _: Any) -> None:
                self.signalled = number
                received.add(number)
                process.send_signal(number)

            with handling_signals(forward):
                code = process.wait()
                deadline = time.monotonic() + REQUEUE_SECONDS
                while code and callable(requeue) and received == {signal.SIGTERM} and time.monotonic() < deadline:
                    time.sleep(0.1)
        if code and callable(requeue) and signal.SIGUSR2 in received:  # only now, as the run has saved
            self.signalled = 0  # submitit starts this very object again
            requeue(signal.SIGUSR2, None)
        return code

    def _has_started_before(self, name: str) -> bool:
        """Whether this very job has been requeued."""
        mark = self.root / ".sweep" / f"{digest(self.launch, name, os.environ.get('SLURM_PROCID'))}.started"
        started = mark.exists()
        mark.touch()
        return started


def job_name(overrides: Sequence[str]) -> str:
    """The same for the same values, whatever else is swept or in which order, so that a sweep can resume."""
    exact = "_".join(each.replace("=", "-", 1) for each in sorted(overrides, key=key_of))
    safe = re.sub(r"[^\w.-]+", "-", exact)[:120]
    return (safe if safe == exact else f"{safe}-{digest(exact)[:6]}") or "job"


def _stop_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
