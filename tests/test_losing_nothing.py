"""A run removes only its own files, and its results belong to its data."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import uda_seg
from uda_seg import UserError, fit
from uda_seg.reporting.comparison import Run, groups
from uda_seg.store.run_folder import RunFolder

from .helpers import at_step, command, interrupt, noise, put, saved, tiny


def contents(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file() and not path.name.endswith(".lock"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def run(trained, tmp_path):
    """A finished run with snapshots, pictures and W&B's files, and a user's files among them."""
    folder = shutil.copytree(trained, tmp_path / "run", symlinks=True)
    for name in MINE:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    return folder


MINE = ("pictures/cat.png", "snapshots/step_000999.ckpt", "wandb/notes.txt", ".a.partial", f"other/.{'0' * 32}.partial")


def fail(_):
    raise UserError("A later error.")


def test_a_run_whose_checkpoint_was_moved_away_is_not_started_again(run, streets):
    (run / "last.ckpt").rename("elsewhere.ckpt")
    before = contents(run)
    with pytest.raises(UserError, match=r"last\.ckpt is gone"):
        fit(*tiny(streets, run, "resume=true"))
    assert contents(run) == before


def test_a_run_that_died_before_its_first_save_starts_again(streets, monkeypatch):
    at_step(monkeypatch, 3, fail)
    with pytest.raises(UserError, match="later error"):
        fit(*tiny(streets, "run", "resume=true", "snapshots=1"))
    assert fit(*tiny(streets, "run", "resume=true", "snapshots=1"))["step"] == 4


@pytest.mark.parametrize("flag", ["resume=true", "overwrite=true"])
@pytest.mark.parametrize("record", ['{"format": 1, "tool": "other"}', "[1]", "no JSON"])
def test_another_tools_folder_is_left_alone(streets, flag, record):
    put(Path("theirs/pictures/step_000001.png"), noise(4, 4))
    Path("theirs/run.json").write_text(record)
    before = contents("theirs")
    with pytest.raises(UserError, match="not a run's"):
        fit(*tiny(streets, "theirs", flag))
    assert contents("theirs") == before


def test_overwriting_removes_the_old_run_and_nothing_else(run, streets, tmp_path):
    (run / "snapshots").rename(tmp_path / "big disk")
    (run / "snapshots").symlink_to(tmp_path / "big disk")
    fit(*tiny(streets, run, "overwrite=true"))
    assert all((run / name).read_text() == "mine" for name in MINE)
    new = {"run.json", "config.yaml", "history.jsonl", "metrics.json", "last.ckpt"}
    new |= {"pictures/predictions.png", "pictures/step_000004.png"}
    left = {name for name in contents(run) if not name.startswith(("wandb/debug", "snapshots/"))} - set(MINE)
    assert left == new and [path.name for path in (tmp_path / "big disk").iterdir()] == ["step_000999.ckpt"]


def test_overwriting_a_run_of_format_1_goes_by_its_exact_names(streets):
    run = shutil.copytree(Path(__file__).parent / "stored/format_1/run", Path("run"))
    put(run / "pictures/step_1.png", noise(4, 4))
    fit(*tiny(streets, run, "overwrite=true"))
    assert (run / "pictures/step_1.png").exists() and not list(run.glob("snapshots/*"))


def test_a_failed_overwrite_puts_the_old_run_back(run, streets, monkeypatch):
    before = contents(run)
    at_step(monkeypatch, 3, fail)
    with pytest.raises(UserError, match="later error"):
        fit(*tiny(streets, run, "overwrite=true", "snapshots=1"))
    assert contents(run) == before


def test_the_old_run_stays_until_the_new_one_has_finished(run, streets, monkeypatch):
    old = (run / "last.ckpt").read_bytes()
    interrupt(monkeypatch, 2, tiny(streets, run, "overwrite=true"))
    assert old in contents(run).values() and len(RunFolder.find(run)) == 1
    fit(*tiny(streets, run, "resume=true"))
    assert old not in contents(run).values()


@pytest.mark.parametrize("start", ["", "/snapshots/step_000020.ckpt"])
def test_a_run_never_replaces_the_weights_that_it_starts_from(run, streets, start):
    before = contents(run)
    with pytest.raises(UserError, match="would replace"):
        fit(*tiny(streets, run, "overwrite=true", f"init={run}{start}"))
    assert contents(run) == before


def test_a_pipeline_leaves_a_runs_folder_and_others_metrics_alone(run, downloads, capsys):
    Path("theirs").mkdir()
    Path("theirs/metrics.json").write_text('{"accuracy": 1}')
    for folder in (run, "theirs"):
        before = contents(folder)
        keys = "pipeline=fda_single_day", f"data_root={downloads}", f"run_dir={folder}", "overwrite=true"
        assert command("pipeline", *keys) == 1
        assert "Choose another run_dir" in capsys.readouterr().err.replace("choose", "Choose")
        assert contents(folder) == before


def test_the_demo_does_not_draw_over_a_users_data():
    put(Path("project/data/sim/rgb/0000.png"), noise(4, 4, 3))
    before = contents("project")
    with pytest.raises(UserError, match="not the demo's"):
        uda_seg.demo(run_dir="project", overwrite=True)
    assert contents("project") == before


CHANGES = {
    "source: added new.png": lambda root: [
        shutil.copy(root / f"sim/{part}/0000.png", root / f"sim/{part}/new.png") for part in ("rgb", "masks")
    ],
    "source: changed 0003.png": lambda root: shutil.copy(root / "sim/masks/0004.png", root / "sim/masks/0003.png"),
    "target: removed 0002.png": lambda root: (root / "real/rgb/0002.png").unlink(),
    "target: changed 0002.png": lambda root: put(root / "real/rgb/0002.png", noise(96, 128, 3)),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_run_does_not_resume_on_other_data(streets, own_streets, monkeypatch, message):
    interrupt(monkeypatch, 1, tiny(streets, "run", "method=fda"))
    CHANGES[message](own_streets)
    before = contents("run")
    with pytest.raises(UserError, match=message):
        fit(*tiny(own_streets, "run", "method=fda", "resume=true"))
    assert contents("run") == before


def test_a_run_below_its_own_target_does_not_train_on_its_pictures(own_streets, monkeypatch):
    keys = tiny(own_streets, own_streets / "real/rgb/run", "method=fda", "snapshots=3", "resume=true")
    interrupt(monkeypatch, 2, keys)
    fit(*keys)
    assert len(saved(own_streets / "real/rgb/run")["data"]["target"]) == 20


def test_a_run_does_not_resume_from_other_starting_weights(streets, trained, monkeypatch):
    interrupt(monkeypatch, 1, tiny(streets, "run", f"init={trained}"))
    with pytest.raises(UserError, match="init names other content"):
        fit(*tiny(streets, "run", f"init={trained}/snapshots/step_000020.ckpt", "resume=true"))


def test_a_run_of_format_1_does_not_resume_on_other_folders(streets, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored/format_1", "stored"))
    keys = Path("overrides.txt").read_text().split()
    with pytest.raises(UserError, match="other data"):
        fit(*keys, f"source.images={streets}/sim/rgb", f"source.labels={streets}/sim/masks", *STORED)


STORED = ("run_dir=run", "pseudo_labels=labels", "resume=true")


def test_excluding_files_on_resume_holds_back_none_that_was_trained_on(streets, monkeypatch):
    interrupt(monkeypatch, 1, tiny(streets, "run", "source.hold_back=0.2"))
    first, *others = (name.partition("/")[2] for name in saved("run")["data"]["held_back"])
    result = fit(*tiny(streets, "run", "source.hold_back=0.2", "resume=true", f"source.exclude={first}"))
    expected = uda_seg.Domain(images=streets / "sim/rgb", val_labels=streets / "sim/masks", val_include=others)
    images = uda_seg.ScoredImages.validation(expected, uda_seg.load("run").classes)
    assert result["source"]["confusion"] == uda_seg.score(uda_seg.load("run"), images)["confusion"]


def test_runs_are_seeds_only_on_the_same_data(streets, own_streets):
    fit(*tiny(streets, "runs/a", "trainer.max_steps=1"))
    fit(*tiny(own_streets, "runs/moved", "trainer.max_steps=1", "seed=1"))
    CHANGES["source: changed 0003.png"](own_streets)
    fit(*tiny(own_streets, "runs/other", "trainer.max_steps=1", "seed=2"))
    found = groups([Run.read(folder.path.name, folder) for folder in RunFolder.find("runs")])
    assert [[run.name for run in group.runs] for group in found] == [["a", "moved"], ["other"]]


def test_init_keeps_the_rows_of_the_classes_that_it_shares(streets, trained):
    classes = "source.label_map={car:5,verge:[2,4],sky:0,road:3,ignore:1}", "classes=null"
    fit(*tiny(streets, "run", *classes, f"init={trained}", "optimizer.lr=0", "trainer.max_steps=1"))
    old, new = (saved(each)["state_dict"]["model.head.classify.weight"] for each in (trained, "run"))
    assert torch.equal(new[[0, 2, 3]], old[[5, 0, 3]]) and not (new[1] == old).any()
    assert list(json.loads(Path("run/metrics.json").read_text())["iou"]) == ["car", "verge", "sky", "road"]
