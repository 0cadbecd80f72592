"""Ranks, sweeps and kills: what needs real processes."""

import contextlib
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
import torch

from uda_seg import UserError, fit
from uda_seg.data.synthetic import CLASSES
from uda_seg.store.run_folder import RunFolder

from .helpers import EVERYTHING, QUICK, assert_same_updates, assert_same_weights, command, finish, saved, spawn, tiny
from .test_pipelines import SMALL
from .test_reporting import offline_runs

# The synchronised batch norm rounds otherwise than torch's, which flips a few ReLUs and pseudo-labels. In one process
# that alone changes the updates by 0.002.
CLOSE = 0.01
ROOT = str(Path(__file__).parents[1])


@pytest.fixture(autouse=True)
def _own_parts_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [ROOT, os.environ.get("PYTHONPATH")])))


@pytest.fixture
def moving(trained):
    """Keys that move a trained model by far more than rounding does, and too gently to amplify it."""
    return f"init={trained}", "optimizer=sgd", "optimizer.lr=0.001", "optimizer.warmup=0"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def slurm_tasks(*arguments, **variables):
    """Two tasks on this machine, as srun would start them."""
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
    job |= {"SLURM_JOB_NAME": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **variables}
    return [
        spawn("train", *arguments, env=os.environ | job | {"SLURM_PROCID": task, "SLURM_LOCALID": task})
        for task in "01"
    ]


def wait_for_step(run_dir, step, process):
    deadline = time.monotonic() + 300
    while not any(row["step"] >= step for row in RunFolder(run_dir).read_history()):
        assert process.poll() is None and time.monotonic() < deadline, finish(process, None)
        time.sleep(0.01)


def test_two_ranks_equal_one_and_count_each_validation_image_once(streets, trained, moving):
    keys = (*moving, *EVERYTHING, "trainer.val_check_interval=2")
    one = fit(*tiny(streets, "one", *keys))
    finish(spawn("train", *tiny(streets, "two", *keys, "trainer.devices=2")))
    assert_same_updates("one", "two", trained, within=CLOSE)
    two = RunFolder("two").read_metrics()
    assert [sum(row) for row in two["confusion"]] == [sum(row) for row in one["confusion"]]
    during = [row["score/target_miou"] for row in RunFolder("two").read_history() if "score/target_miou" in row]
    assert during[-2] == pytest.approx(one["miou"], abs=0.05)


@pytest.mark.slow
def test_two_torchrun_nodes_equal_one_process(streets, trained, moving):
    keys = (*moving, *EVERYTHING, "target.val_include=0000", "trainer.val_check_interval=2")
    fit(*tiny(streets, "one", *keys))
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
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
    assert_same_updates("one", "two", trained, within=CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dap_proda_day", "fda_single_day"])
def test_a_pipeline_on_two_ranks_equals_one(downloads, name):
    keys = (f"pipeline={name}", f"data_root={downloads}", *SMALL, "crop=[36,64]", "optimizer=sgd", "optimizer.lr=0.01")
    keys += ("optimizer.warmup=0", *["prior=one_hot"] * ("dap" in name))
    assert (
        command("pipeline", *keys, "run_dir=one") == command("pipeline", *keys, "run_dir=start", "optimizer.lr=0") == 0
    )
    finish(spawn("pipeline", *keys, "run_dir=two", "trainer.devices=2"))
    stages = [path.parent.name for path in Path("one").glob("*/last.ckpt")]
    assert len(stages) > 1
    for stage in stages:
        assert_same_updates(f"one/{stage}", f"two/{stage}", f"start/{stage}", within=0.02)


@pytest.mark.slow
def test_the_default_recipe_on_two_slurm_tasks_of_one_device_equals_one_process(streets, trained, moving):
    folders = (
        f"source.images={streets}/sim/rgb",
        f"source.labels={streets}/sim/masks",
        f"target.images={streets}/real/rgb",
    )
    keys = ("experiment=folders", *folders, f"classes=[{','.join(CLASSES)}]", *QUICK, *moving, "model=tiny")
    keys += ("source.size=96", "crop=[64,64]", "trainer.max_steps=8", "method.teacher.start=0.55", "guard=100")
    fit(*keys, "run_dir=one")
    for task in slurm_tasks(*keys, "run_dir=two", GLOO_SOCKET_IFNAME="lo"):
        finish(task)
    assert_same_updates("one", "two", trained, within=CLOSE)
    assert any("loss/mixed" in row for row in RunFolder("two").read_history())


@pytest.mark.slow
def test_a_users_refiner_loss_and_method_work_on_two_ranks_and_across_a_resume(streets, trained, moving):
    parts = {"": "PseudoLabelling", "refiners.flatten.": "Flatten", "losses.sometimes.": "Sometimes"}
    keys = [f"method.{key}_target_=tests.parts.{name}" for key, name in parts.items()]
    keys += [
        "method.losses.stop._target_=tests.parts.Stop",
        *moving,
        "method.weight=0.5",
        "method.confidence.threshold=0",
        "crop=[64,64]",
        "trainer.max_steps=6",
    ]
    fit(*tiny(streets, "one", *keys))
    two = tiny(streets, "two", *keys, "trainer.devices=2", "resume=true")
    finish(spawn("train", *two, env=os.environ | {"STOP_AT": "3", "STOP_SIGNAL": str(int(signal.SIGTERM))}), 143)
    finish(spawn("train", *two))
    assert_same_updates("one", "two", trained, within=CLOSE)
    one, two = (saved(run)["state_dict"] for run in ("one", "two"))
    torch.testing.assert_close(one["refiners.flatten.mass"], two["refiners.flatten.mass"], rtol=1e-3, atol=0)
    moved = [state["losses.sometimes.scale"] - 1 for state in (one, two)]
    assert (moved[0] - moved[1]).norm() < 0.01 * moved[0].norm()


@pytest.mark.slow
def test_a_rank_that_waits_in_a_collective_stops_when_another_fails_alone():
    """NCCL, unlike Gloo, does not notice that a peer has gone. A sleep stands in for it."""
    script = """
import sys, time, torch.distributed as dist
from uda_seg import distributed
from uda_seg.training import heartbeat
heartbeat.BEAT_SECONDS = 0.1
dist.init_process_group("gloo", "tcp://127.0.0.1:" + sys.argv[2], world_size=2, rank=int(sys.argv[1]))
dist.new_group = None  # the hosts need no group of their own
with heartbeat.heartbeat():
    messages = [bytes([each]) * 9_000_000 for each in (0, 1)]
    assert distributed.all_gather(messages[dist.get_rank()]) == messages
    time.sleep(1000) if dist.get_rank() == 0 else 1 / 0
"""
    port, piped = str(free_port()), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", script, rank, port], **piped) for rank in "01"]
    assert "Rank 1 has failed: ZeroDivisionError" in finish(ranks[0], 1)
    finish(ranks[1], 1)


@pytest.mark.slow
def test_killing_a_sweep_stops_its_job_with_a_save(streets):
    process = spawn("train", "-m", *tiny(streets, "sweep", "seed=0,1", "trainer.max_steps=100000"))
    wait_for_step("sweep/seed-0", 1, process)
    [job] = psutil.Process(process.pid).children()
    process.kill()
    try:
        assert "Stopped by SIGTERM" in process.communicate(timeout=60)[0]
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            job.kill()
    assert saved("sweep/seed-0")["global_step"] > 0


@pytest.mark.slow
def test_a_job_that_submitit_is_told_to_requeue_saves_and_goes_on(streets):
    keys = tiny(streets, "sweep", "hydra/launcher=submitit_local", "seed=range(0,1)", "trainer.max_steps=150")
    wait_for_step("sweep/seed-0", 1, process := spawn("train", "-m", *keys))
    [job] = [each for each in psutil.Process(process.pid).children(recursive=True) if "uda_seg.train" in each.cmdline()]
    job.parent().send_signal(signal.SIGUSR2)
    assert "standard deviation" in finish(process)
    run = RunFolder("sweep/seed-0")
    assert (len(run.read_record()["starts"]), run.read_metrics()["step"]) == (2, 150)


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
        command("train", "-m", *tiny(streets, "é sweep", "method=fda", "beta.value=7,0.01,0.02", "logger=wandb")) == 1
    )
    output = capfd.readouterr()
    assert "β = 0.01 and 0.02 swap the same 1×1 window" in output.out
    assert "1 of 3 jobs failed: beta.value-7" in output.err
    jobs = [RunFolder(f"é sweep/beta.value-{beta}") for beta in (0.01, 0.02)]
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
    del used[5000]  # the last step also draws the run's first pictures and writes its first checkpoint
    print(f"GB at steps 500 and 4,980: {used[500]}, {used[4980]}")
    assert max(used.values()) - used[500] < 0.01


def test_a_plain_script_trains_with_loader_workers(streets, tmp_path):
    """It has no `if __name__ == "__main__"`, so a worker that imported it would start a second run."""
    keys = [str(key) for key in tiny(streets, "run", "workers=1")]
    (tmp_path / "script.py").write_text(f"import uda_seg\nprint('started')\nuda_seg.fit(*{keys!r})\n")
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert (ran.returncode, ran.stdout.count("started")) == (0, 1), ran.stderr
