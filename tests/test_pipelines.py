import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from uda_seg import UserError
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


def test_a_stage_belongs_to_its_masks_its_excluded_files_and_its_starting_weights(downloads, tmp_path, capsys):
    root = shutil.copytree(downloads, tmp_path / "data")
    assert run("fda_single_day", root, "run_dir=starts", "stage=t0", "snapshots=1") == 0
    keys = ("stage=t0", "init=starts/t0")
    assert run("fda_single_day", root, *keys) == run("fda_single_day", downloads, *keys) == 0
    assert states(capsys)["t0"] == "kept"
    mask = next(path for path in sorted(root.glob("camvid/trainannot/*")) if not path.name.startswith("0001TP"))
    for key, message in {
        "init=starts/t0/snapshots/step_000001.ckpt": "init names other content",
        f"source.exclude={mask.stem}": "is now excluded",
    }.items():
        assert run("fda_single_day", root, *keys, key) == 1
        assert message in capsys.readouterr().err
    put(mask, noise(*SIZE) % 10)
    assert run("fda_single_day", root, *keys) == 1
    assert f"source: changed {mask.stem}" in capsys.readouterr().err
    assert (
        run("fda_single_day", root, *keys, "overwrite=true") == run("fda_single_day", root, *keys, "run_dir=new") == 0
    )
    assert_same_weights("run/t0", "new/t0")


def test_a_stage_is_scored_again_on_another_validation_set_without_training_again(downloads):
    assert run("fda_single_day", downloads, "stage=t0") == 0
    weights, first = Path("run/t0/last.ckpt").read_bytes(), json.loads(Path("run/t0/metrics.json").read_text())
    name = min(downloads.glob("camvid/train/0001TP*")).stem
    assert run("fda_single_day", downloads, "stage=t0", f"target.val_include={name}") == 0
    assert json.loads(Path("run/t0/metrics.json").read_text())["images"] == 1 < first["images"]
    assert Path("run/t0/last.ckpt").read_bytes() == weights


def test_a_stage_whose_redoing_fails_is_kept(downloads, monkeypatch, capsys):
    def fail(_):
        raise UserError("A later error.")

    assert run("fda_single_day", downloads) == 0
    at_step(monkeypatch, 1, fail)
    assert run("fda_single_day", downloads, "seed=1", "overwrite=true") == 1
    assert run("fda_single_day", downloads) == 0
    assert set(states(capsys).values()) == {"kept"}
