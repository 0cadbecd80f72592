import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from uda_seg.config.overrides import Request
from uda_seg.pipelines.configs import pipeline_config

from .helpers import QUICK, assert_same_weights, at_step, command, noise, put
from .layouts import SIZE
from .test_config import options

SMALL = (
    *QUICK,
    "model=tiny",
    "crop=[32,32]",
    "batch_size=2",
    "trainer.max_steps=2",
    "source.size=[36,64]",
    "target.size=[36,64]",
)


def run(name, root, *keys):
    needs = ["pipeline.self_supervised=false"] * ("proda" in name) + ["prior=one_hot"] * name.startswith("dap")
    return command("pipeline", f"pipeline={name}", f"data_root={root}", "run_dir=run", *SMALL, *needs, *keys)


def states(capsys):
    rows = [line.split() for line in capsys.readouterr().out.rpartition("\nstage ")[2].splitlines()]
    return {row[0]: row[2] for row in rows if len(row) == 4 and row[2] in ("ran", "kept", "waiting")}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name.endswith("day") else pytest.mark.slow) for name in options("pipeline")]
)
def test_each_pipeline_runs_once(downloads, capsys, name):
    assert run(name, downloads, "test.size=null") == 0
    assert set(states(capsys).values()) == {"ran"}
    stages = json.loads(Path("run/metrics.json").read_text())["stages"]
    assert (
        len(stages)
        == {"fda_mbt": 12, "fda_mbt_vgg": 12, "fda_single": 2, "proda": 4, "dap_proda": 5}[name.rpartition("_")[0]]
    )
    assert run(name, downloads, "test.size=null") == 0
    assert set(states(capsys).values()) == {"kept"}


def test_the_papers_stages_get_the_papers_settings():
    configs = pipeline_config(
        Request(["pipeline=dap_proda_synthia", "pipeline.self_supervised=simclr.pth", "prior.path=w.bin"])
    ).configs
    assert [len(configs[name].classes or range(19)) for name in ("warm_up", "dap", "stage3")] == [16, 19, 16]
    assert [configs[name].optimizer.lr for name in ("warm_up", "stage1", "stage2")] == [2.5e-4, 1e-4, 6e-4]
    assert (configs["stage2"].model.pretrained, configs["dap"].prior.path) == ("simclr.pth", "w.bin")
    assert configs["stage1"].method.regulariser_weight == 0 and not configs["stage1"].prior


def test_a_broken_stage_resumes(downloads, monkeypatch, capsys):
    assert run("fda_single_day", downloads, "run_dir=straight") == 0
    assert run("fda_single_day", downloads, "stage=t0") == run("fda_single_day", downloads, "stage=labels1") == 0
    at_step(monkeypatch, 1, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert run("fda_single_day", downloads) == 143
    assert run("fda_single_day", downloads) == 0
    assert states(capsys) == {"t0": "kept", "labels1": "kept", "t1": "ran"}
    assert_same_weights("straight/t1", "run/t1")


def test_changed_settings_inputs_and_data_are_refused(downloads, tmp_path, capsys):
    root = shutil.copytree(downloads, tmp_path / "data")
    assert run("fda_single_day", root) == 0
    assert run("fda_single_day", root, "seed=1") == 1
    assert "seed: 0 -> 1" in capsys.readouterr().err
    assert run("fda_single_day", root, "seed=1", "stage=t0", "overwrite=true") == 0
    assert run("fda_single_day", root, "seed=1") == 1
    assert "the output of t0" in capsys.readouterr().err
    assert run("fda_single_day", root, "seed=1", "overwrite=true") == 0
    assert states(capsys) == {"t0": "kept", "labels1": "ran", "t1": "ran"}
    put(root / "camvid/train/0001TP_new.png", noise(*SIZE, 3))
    put(root / "camvid/trainannot/0001TP_new.png", 0 * noise(*SIZE))
    assert run("fda_single_day", root, "seed=1") == 1
    assert "target: added 0001TP_new.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("fda_single_day", "stage=t1", "needs t0, labels1 to finish first"),
        ("fda_single_day", "stage=t2", "Choose from: t0"),
        ("fda_single_day", "beta.value=0.3", "No stage reads beta.value"),
        ("fda_single_day", "prior.path=x", "No stage reads prior.path"),
        ("proda_gta", "pipeline.self_supervised=required", "needs pipeline.self_supervised"),
        ("proda_day", "pipeline.self_supervised=absent.pth", "absent.pth is not a file"),
    ],
)
def test_every_stages_needs_are_checked_before_the_first_starts(downloads, tmp_path, capsys, name, key, message):
    assert run(name, downloads, key) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
