"""Whole runs in one process."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import uda_seg
from uda_seg import UserError, fit
from uda_seg.data.synthetic import CLASSES
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.resuming import as_it_began
from uda_seg.training.sizing import resolve_auto

from .helpers import (
    METHODS,
    QUICK,
    assert_same_updates,
    assert_same_weights,
    at_step,
    command,
    config_of,
    interrupt,
    method_keys,
    noise,
    put,
    saved,
    tiny,
)


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_ends_with_the_weights_of_a_straight_one(streets, trained, tmp_path, monkeypatch, method):
    keys = [
        *method_keys(method, trained, streets, tmp_path / "labels"),
        "trainer.max_steps=5",
        "trainer.log_every_n_steps=1",
    ]
    keys += ["model.backbone.options={drop_path_rate:0.3}", "augment.source_scale=[0.5,2]", "sampling=balanced"]
    straight = fit(*tiny(streets, "straight", *keys))
    interrupt(monkeypatch, 3, tiny(streets, "broken", *keys, "resume=true", "workers=2"))
    assert saved("broken")["global_step"] == 3
    resumed = fit(*tiny(streets, "broken", *keys, "resume=true", "workers=1", "trainer.val_check_interval=1"))
    assert_same_weights("straight", "broken")
    assert resumed["iou"] == straight["iou"] and list(straight["iou"]) == list(CLASSES)
    histories = [
        [row for row in RunFolder(run).read_history() if "schedule/lr" in row] for run in ("straight", "broken")
    ]
    assert histories[0] == histories[1] and len(histories[0]) == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_saves_and_exits_non_zero(streets, monkeypatch, number):
    at_step(monkeypatch, 2, lambda _: os.kill(os.getpid(), number))
    assert command("train", *tiny(streets, "run")) == 128 + number
    assert saved("run")["global_step"] == 2


def test_paths_may_change_on_resume_and_the_recipe_may_not(streets, own_streets, monkeypatch):
    interrupt(monkeypatch, 2, tiny(streets, "run"))
    for change, shown in {
        "optimizer.lr=0.1": "optimizer.lr: 0.004 -> 0.1",
        "prior=one_hot": "prior._target_",
        "seed=1": "seed",
        "augment.distortion.strength=0.1": "None -> 0.1",
    }.items():
        with pytest.raises(UserError, match=shown):
            fit(*tiny(streets, "run", "resume=true", change))
    first = fit(*tiny(own_streets, "run", "resume=true", "source.exclude=0001", "checkpoint_every=1"))
    assert fit(*tiny(own_streets, "run", "resume=true")) == first and saved("run")["global_step"] == 4
    with pytest.raises(UserError, match="run_dir"):
        fit(*tiny(streets, "null", "resume=true"))


def test_a_run_never_takes_anothers_folder_or_a_users_files(streets, tmp_path):
    fit(*tiny(streets, "run"))
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(UserError, match="holds a run"):
        fit(*tiny(streets, "run", "seed=1"))
    with pytest.raises(UserError, match="does not exist"):
        fit(*tiny("nowhere", "run", "overwrite=true"))
    assert saved("run")["config"]["seed"] == 0
    fit(*tiny(streets, "run", "seed=1", "overwrite=true"))
    assert saved("run")["config"]["seed"] == 1 and (tmp_path / "run/notes.txt").exists()
    put(tmp_path / "home/pictures/predictions.png", noise(4, 4))
    with pytest.raises(UserError, match="not a run's"):
        fit(*tiny(streets, "home", "overwrite=true"))


def test_a_file_that_breaks_later_saves_the_run_and_loses_nothing(streets, own_streets, monkeypatch, capsys):
    keys, path = ("trainer.max_steps=12", "method=dacs"), own_streets / "real/rgb/0007.png"
    fit(*tiny(streets, "straight", *keys))
    path.write_bytes(path.read_bytes()[:200])
    assert command("train", *tiny(own_streets, "run", *keys)) == 1
    assert "0007.png cannot be read" in capsys.readouterr().err and saved("run")["global_step"] > 0
    shutil.copy(streets / "real/rgb/0007.png", path)
    fit(*tiny(own_streets, "run", *keys, "resume=true"))
    assert_same_weights("straight", "run")


def test_a_broken_validation_image_saves_the_run(own_streets, monkeypatch):
    at_step(monkeypatch, 1, lambda _: (own_streets / "real/val/0003.png").write_text("broken"))
    with pytest.raises(UserError, match=r"0003\.png"):
        fit(*tiny(own_streets, "run", "trainer.val_check_interval=3"))
    assert saved("run")["global_step"] == 3


@pytest.mark.parametrize(
    ("break_it", "named"),
    [(lambda path: path.unlink(), "has no label"), (lambda path: path.write_text(""), "is empty")],
)
def test_start_up_checks_every_name_and_size(own_streets, break_it, named):
    break_it(own_streets / "sim/masks/0013.png")
    with pytest.raises(UserError, match=f"0013.png {named}"):
        fit(*tiny(own_streets, "run"))


def test_a_loss_that_is_not_finite_is_named_and_never_saved(streets, monkeypatch):
    at_step(monkeypatch, 3, lambda method: method.losses["prior"].table.fill_(torch.nan))
    with pytest.raises(UserError, match="loss/source_prior"):
        fit(*tiny(streets, "run", "prior=one_hot", "trainer.max_steps=9", "checkpoint_every=2"))
    assert saved("run")["global_step"] == 2


def test_a_full_disk_leaves_the_previous_checkpoint(streets, tmp_path, monkeypatch):
    def save(content, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    at_step(monkeypatch, 3, lambda _: monkeypatch.setattr(torch, "save", save))
    with pytest.raises(UserError, match="No space left"):
        fit(*tiny(streets, "run", "checkpoint_minutes=0"))
    assert saved("run")["global_step"] == 2 and not list(tmp_path.rglob("*.partial"))


def test_running_out_of_memory_names_the_keys_that_help(streets, monkeypatch):
    def fail(_):
        raise torch.OutOfMemoryError

    at_step(monkeypatch, 1, fail)
    with pytest.raises(UserError, match=r"accumulate_grad_batches.*model\.checkpointing"):
        fit(*tiny(streets, "run"))


@pytest.mark.parametrize("method", ["fda", "dap", "adversarial"])
def test_accumulation_and_checkpointing_change_no_weight(streets, trained, tmp_path, method):
    keys = [*method_keys(method, trained, streets, tmp_path), f"init={trained}", "optimizer=sgd", "crop=[112,64]"]
    keys += ["model.batch_norm=fixed", "model.head.kind=aspp", "~model.head.width", "init=null", "batch_size=4"]
    fit(*tiny(streets, "start", *keys, "optimizer.lr=0", "trainer.max_steps=1"))
    fit(*tiny(streets, "whole", *keys))
    fit(*tiny(streets, "pieces", *keys, "trainer.accumulate_grad_batches=2", "model.checkpointing=true"))
    assert_same_updates("whole", "pieces", "start")


@pytest.mark.parametrize(
    ("experiment", "labels"), [("dap_gta", "cityscapes/gtFine/train/*/*"), ("dap_day", "camvid/trainannot/0001TP*")]
)
def test_deleting_the_targets_training_labels_changes_no_weight(downloads, tmp_path, experiment, labels):
    root = shutil.copytree(downloads, tmp_path / "data")
    keys = [
        f"experiment={experiment}",
        *QUICK,
        "model=tiny",
        "prior=one_hot",
        "crop=[32,32]",
        "trainer.max_steps=3",
        "source.size=40",
        "target.size=40",
    ]
    assert fit(*keys, "run_dir=with")["miou"] is not None
    assert [path.unlink() for path in root.glob(labels)]
    fit(*keys, "run_dir=without")
    assert_same_weights("with", "without")


def test_synthia_is_averaged_over_its_16_and_13_classes(downloads, capsys):
    keys = ["experiment=fda_synthia", *QUICK, "model=tiny", "crop=[64,64]", "trainer.max_steps=1", "test.size=null"]
    metrics = fit(*keys, f"data_root={downloads}", "run_dir=run")
    absent, unscored = {"terrain", "truck", "train"}, {"wall", "fence", "pole"}
    for key, left_out in {"miou": absent, "miou_13": absent | unscored}.items():
        values = [value for name, value in metrics["iou"].items() if name not in left_out and value is not None]
        assert metrics[key] == pytest.approx(sum(values) / len(values))
    assert len(metrics["iou"]) == 19 and "mIoU-13" in capsys.readouterr().out


def test_folders_without_target_labels(own_streets, capsys):
    put(own_streets / "real/rgb/small.JPG", noise(20, 300))
    folders = "source.images=streets/sim/rgb", "source.labels=streets/sim/masks", "target.images=streets/real/rgb"
    keys = [
        "experiment=folders",
        *folders,
        "source.label_map={back ground:[0,1,2,3],car:5,ignore:4}",
        *QUICK,
        "model=tiny",
    ]
    metrics = fit(*keys, "trainer.max_steps=3", "run_dir=run")
    assert (metrics["iou"], metrics["miou"], metrics["source"]["images"]) == (None, None, 1)
    assert list(metrics["predicted_share"]) == ["back ground", "car"] and "held-back source" in capsys.readouterr().out
    config = RunFolder("run").read_config()
    assert (config["source"]["size"], config["target"]["size"], config["crop"]) == (448, 448, [224, 224])
    assert (
        command(
            "evaluate",
            "checkpoint=run",
            "target.val_images=streets/real/val",
            "target.val_labels=streets/real/val_masks",
        )
        == 0
    )


def test_sizes_follow_the_data_and_stay_on_resume(tmp_path):
    for name, shape in {"sim/rgb": (1024, 1024), "sim/masks": (1024, 1024), "real": (2000, 3000)}.items():
        put(tmp_path / name / "a.png", torch.zeros(shape, dtype=torch.uint8).numpy())
    keys = "experiment=folders", "source.images=sim/rgb", "source.labels=sim/masks", "target.images=real", "workers=0"
    first = resolve_auto(config_of(*keys), torch.device("cuda"))
    resumed = resolve_auto(as_it_began(config_of(*keys), first.plain(), "run"), torch.device("cpu"))
    assert (first.source.size, first.target.size, first.crop) == (1008, 1008, [560, 560])
    assert resumed.plain() == first.plain()


def test_a_run_records_what_made_it(trained):
    folder = RunFolder(trained)
    assert folder.read_record()["starts"][0]["versions"]["torch"] == torch.__version__.split("+")[0]
    assert [row["step"] for row in folder.read_history() if "loss/source" in row] == [1, 20, 40, 60]
    assert folder.read_config() == saved(trained)["config"]
    assert [path.name for path in folder.checkpoints()] == ["step_000020.ckpt", "step_000040.ckpt", "last.ckpt"]
    assert folder.snapshot(20).stat().st_size < folder.last.stat().st_size / 2


def test_the_python_api_trains_in_a_plain_trainer(streets):
    from lightning import Trainer

    source = uda_seg.Domain(images=streets / "sim/rgb", labels=streets / "sim/masks")
    target = uda_seg.Domain(
        images=streets / "real/rgb", val_images=streets / "real/val", val_labels=streets / "real/val_masks", size=64
    )
    data = uda_seg.AdaptationDataModule(source, target, classes=CLASSES, crop=48, batch_size=2)
    trainer = Trainer(accelerator="cpu", max_steps=3, precision="bf16-mixed", enable_progress_bar=False)
    trainer.fit(method := uda_seg.DAP(uda_seg.build_model("tiny", CLASSES)), data)
    trainer.save_checkpoint("mine.ckpt")
    trainer.validate(method, data)
    wanted = uda_seg.score(uda_seg.load("mine.ckpt", "cpu"), data.validation)["miou"]
    assert trainer.callback_metrics["score/target_miou"].item() == pytest.approx(wanted, abs=1)


@pytest.mark.slow
def test_dap_takes_steps_at_its_full_size(downloads):
    keys = "experiment=dap_gta", "prior=one_hot", "model.pretrained=false", "trainer.max_steps=2", "logger=none"
    fit(*keys, f"data_root={downloads}", "run_dir=run")
    assert json.loads(Path("run/metrics.json").read_text())["images"] == 2
    assert saved("run")["state_dict"]["model.head.weight"].shape == (2, 19, 2048, 3, 3)


@pytest.mark.parametrize("pair", [[], ["source=cityscapes", "target=acdc", "target.margins=[0,0,0,0]"]])
def test_vfm_uda_trains_with_all_its_parts(downloads, pair):
    small = "model=tiny", "source.size=40", "target.size=40", "crop=32", "batch_size=2", "sampling.min_pixels=50"
    fit("experiment=dinov2_gta", *QUICK, *small, *pair, "trainer.max_steps=2", f"data_root={downloads}", "run_dir=run")
    assert {"loss/source", "loss/mixed", "loss/masked"} <= RunFolder("run").read_history()[0].keys()
