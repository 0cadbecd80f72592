"""Ranks, sweeps and kills: what needs real processes."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from uda_seg import UserError, fit
from uda_seg.store.run_folder import RunFolder

from .helpers import assert_same_weights, command, finish, saved, spawn, tiny
from .test_pipelines import SMALL
from .test_reporting import offline_runs

# With no batch statistics and no dropout, ranks may differ from one process only by rounding.
NO_STATISTICS = ("model.batch_norm=fixed", "model.head.kind=aspp", "~model.head.width", "optimizer=sgd")
# A new ASPP head finds all classes equally likely, so that rounding would choose its pseudo-labels.
DECIDED = tuple(key.replace("aspp", "detail") for key in NO_STATISTICS)
EVERYTHING = (
    "method=dap",
    "prior=one_hot",
    "beta=random",
    "method.masking=0.5",
    "method.dice=1",
    "method.refiners.vote={_target_:uda_seg.PrototypeVote,weight:3}",
    "method.refiners.alignment._target_=uda_seg.DistributionAlignment",
    "method.confidence.threshold=0.2",
    "crop=[112,64]",
    "batch_size=4",
    "augment.source_scale=[0.5,2]",
)
CLOSE = {"rtol": 1e-3, "atol": 1e-5}


def wait_for_step(run_dir, step, process):
    deadline = time.monotonic() + 300
    while not any(row["step"] >= step for row in RunFolder(run_dir).read_history()):
        assert process.poll() is None and time.monotonic() < deadline, finish(process, None)
        time.sleep(0.01)


def test_two_ranks_equal_one_and_count_each_validation_image_once(streets):
    keys = (*DECIDED, *EVERYTHING, "trainer.val_check_interval=2")
    one = fit(*tiny(streets, "one", *keys))
    finish(spawn("train", *tiny(streets, "two", *keys, "trainer.devices=2")))
    assert_same_weights("one", "two", **CLOSE)
    two = RunFolder("two").read_metrics()
    assert [sum(row) for row in two["confusion"]] == [sum(row) for row in one["confusion"]]
    during = [row["score/target_miou"] for row in RunFolder("two").read_history() if "score/target_miou" in row]
    assert during[-2] == pytest.approx(one["miou"], abs=0.05)


@pytest.mark.slow
def test_two_torchrun_nodes_equal_one_process(streets):
    keys = (*DECIDED, *EVERYTHING, "target.val_include=0000", "trainer.val_check_interval=2")
    fit(*tiny(streets, "one", *keys))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    train = ["-m", "uda_seg.train", *tiny(streets, "two", *keys, "trainer.num_nodes=2")]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", *train], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for rank in (0, 1)
    ]
    for node in nodes:
        finish(node)
    assert_same_weights("one", "two", **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dap_proda_day", "fda_single_day"])
def test_a_pipeline_on_two_ranks_equals_one(downloads, name):
    keys = (f"pipeline={name}", f"data_root={downloads}", *SMALL, *NO_STATISTICS, *["prior=one_hot"] * ("dap" in name))
    assert command("pipeline", *keys, "run_dir=one") == 0
    finish(spawn("pipeline", *keys, "run_dir=two", "trainer.devices=2"))
    checkpoints = list(Path("one").glob("*/last.ckpt"))
    assert len(checkpoints) > 1
    for path in checkpoints:
        assert_same_weights(path.parent, f"two/{path.parent.name}", rtol=1e-3, atol=2e-4)


@pytest.mark.slow
def test_sigterm_to_the_second_rank_saves_and_the_resume_is_exact(streets):
    def start(run_dir):
        keys = (
            "method=dacs",
            "trainer.devices=2",
            "trainer.max_steps=150",
            "trainer.log_every_n_steps=1",
            "workers=1",
            "resume=true",
        )
        return spawn("train", *tiny(streets, run_dir, *keys))

    finish(start("straight"))
    wait_for_step("broken", 3, process := start("broken"))
    [second] = [child for child in psutil.Process(process.pid).children() if child.children()]
    second.terminate()
    finish(process, 143)
    assert 3 <= saved("broken")["global_step"] < 150
    finish(start("broken"))
    assert_same_weights("straight", "broken")


def test_a_live_run_locks_its_folder_and_a_killed_one_does_not(streets):
    keys = ("trainer.max_steps=200", "trainer.log_every_n_steps=1", "resume=true")
    wait_for_step("run", 3, process := spawn("train", *tiny(streets, "run", *keys, "checkpoint_every=1", "workers=1")))
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(UserError, match="Another run"):
            fit(*tiny(streets, "run", *keys))
    finally:
        process.kill()
        process.wait()
    assert fit(*tiny(streets, "run", *keys))["step"] == 200


@pytest.mark.slow
def test_a_soak_of_twenty_kills(streets):
    keys = (*EVERYTHING, "crop=[32,32]", "trainer.max_steps=400", "trainer.log_every_n_steps=1", "resume=true")
    fit(*tiny(streets, "straight", *keys))
    chance = random.Random(0)
    for kill in range(20):
        process = spawn(
            "train", *tiny(streets, "soak", *keys, "checkpoint_every=2", f"workers={kill % 3}"), start_new_session=True
        )
        wait_for_step("soak", 2 + max([0, *(row["step"] for row in RunFolder("soak").read_history())]), process)
        time.sleep(chance.uniform(0, 0.15))
        os.killpg(process.pid, number := chance.choice([signal.SIGTERM, signal.SIGKILL]))
        finish(process, 143 if number == signal.SIGTERM else -signal.SIGKILL)
    assert 20 < saved("soak")["global_step"] < 400
    fit(*tiny(streets, "soak", *keys))
    assert_same_weights("straight", "soak")


def test_a_sweep_goes_on_past_a_failure_and_reports_it(streets, capfd):
    assert (
        command("train", "-m", *tiny(streets, "é sweep", "method=fda", "beta.value=7,0.01,0.09", "logger=wandb")) == 1
    )
    output = capfd.readouterr()
    assert "1 of 3 jobs failed: beta.value-7" in output.err
    jobs = [RunFolder(f"é sweep/beta.value-{beta}") for beta in (0.01, 0.09)]
    assert all(f"{job.read_metrics()['miou']:.1f}" in output.out.rpartition("mean mIoU")[2] for job in jobs)
    runs = [run for folder in ("é sweep", *(job.path for job in jobs)) for run in offline_runs(folder)]
    assert len({run.run_id for run, *_ in runs}) == 3 and {run.run_group for run, *_ in runs} == {"é sweep"}
    assert any(key.startswith("sweep/miou_against_beta") for row in runs[0][1] for key in row)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["trainer.devices=2", "hydra/launcher=submitit_local"])
def test_sweeps_with_ddp_and_through_submitit_can_resume(streets, how):
    keys = tiny(streets, "sweep", "seed=0,1", "resume=true", how)
    assert "standard deviation" in finish(spawn("train", "-m", *keys))
    written = [path.stat().st_mtime_ns for path in sorted(Path("sweep").glob("*/last.ckpt"))]
    finish(spawn("train", "-m", *keys))
    assert len(written) == 2 and written == [
        path.stat().st_mtime_ns for path in sorted(Path("sweep").glob("*/last.ckpt"))
    ]
    assert len(json.loads(Path("sweep/seed-1/run.json").read_text())["starts"]) == 2


@pytest.mark.slow
def test_memory_stays_flat(streets):
    keys = "method=dap", "prior=one_hot", "beta=random", "trainer.max_steps=5000", "logger=wandb"
    finish(spawn("train", *tiny(streets, "run", *keys)))
    used = {row["step"]: row["speed/memory_gb"] for row in RunFolder("run").read_history() if "speed/memory_gb" in row}
    print(f"GB at steps 500 and 5,000: {used[500]}, {used[5000]}")
    assert used[5000] - used[500] < 0.02
