"""The guard of a run, and the runs that build on another: fine-tuning and distillation."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import uda_seg
from uda_seg import UserError, fit
from uda_seg.analysis.collapse import runaways
from uda_seg.data.synthetic import CLASSES
from uda_seg.errors import Interrupted
from uda_seg.pipelines import distilling
from uda_seg.store.run_folder import RunFolder

from .helpers import QUICK, assert_same_weights, at_step, config_of, interrupt, put, saved, stored_labels, tiny


def late(streets, trained, run_dir, *keys):
    """Self-training starts after 2 of 8 steps, and the target is looked at after 4 and 8."""
    schedule = "trainer.max_steps=8", "method.teacher.start=0.25", "snapshots=1", "trainer.log_every_n_steps=1"
    return tiny(
        streets, run_dir, "method=dacs", f"init={trained}", "optimizer.lr=1e-5", "crop=[64,64]", *schedule, *keys
    )


def run_away(method):
    method.model.head.classify.bias.data[CLASSES.index("road")] += 20


def test_a_run_shows_what_adapting_changed(streets, trained):
    result = fit(*late(streets, trained, "run", "guard=3"))
    images = [np.array(Image.open(streets / f"real/rgb/{index * 20 // 12:04d}.png")) for index in range(12)]
    for key, path in {"predicted_share_before": "run/before_adaptation.ckpt", "predicted_share": "run"}.items():
        masks = np.stack(list(map(uda_seg.load(path).predict, images)))
        assert list(result[key].values()) == pytest.approx(
            np.bincount(masks.ravel(), minlength=6) / masks.size, abs=1e-3
        )
    assert not result["alarms"] and Path("run/pictures/changes.png").exists() and "before adapting" in repr(result)
    assert torch.load("run/before_adaptation.ckpt")["global_step"] == 2


def test_the_guard_undoes_a_drift_and_stops_adapting_even_across_a_resume(streets, trained, monkeypatch):
    at_step(monkeypatch, 3, run_away)
    result = fit(*late(streets, trained, "straight", "guard=3"))
    assert "'sky' went from" in result["alarms"][0] and "At step 4" in result["alarms"][0]
    assert result["predicted_share"]["road"] < 0.9
    assert [row["step"] for row in RunFolder("straight").read_history() if "loss/mixed" in row] == [3, 4]

    at_step(monkeypatch, 3, run_away)
    interrupt(monkeypatch, 5, late(streets, trained, "broken", "guard=3"))
    assert fit(*late(streets, trained, "broken", "guard=3", "resume=true"))["alarms"][0].startswith("The class")
    assert_same_weights("straight", "broken")
    at_step(monkeypatch, 3, run_away)
    assert fit(*late(streets, trained, "unguarded"))["predicted_share"]["road"] > 0.99


def test_a_doubtful_class_may_move_further_than_a_sure_one():
    before, now = [0.02, 0.02, 0.30, 0.001, 0.0], [0.07, 0.07, 0.15, 0.009, 0.2]
    assert runaways(before, [0.9, 0.6, 0.97, 0.9, 0.0], now, 1.5) == [0, 2]


def test_a_class_that_was_hardly_found_may_be_found_but_not_take_over():
    before, confidences = [0.002, 0.0014, 0.002, 0.002, 0.025], [0.79, 0.64, 0.79, 0.97, 0.97]
    assert runaways(before, confidences, [0.014, 0.032, 0.04, 0.02, 0.0], 1.5) == [2, 3, 4]


def test_the_default_teacher_waits_until_it_has_had_time_to_learn():
    teacher = config_of("experiment=best_day").method.teacher.build()
    found = [teacher.labelling_steps(steps) for steps in (40, 300, 600)]
    assert found == [range(39, 40), range(200, 255), range(330, 479)]


def few(streets, folder, *names, change=lambda labels: labels):
    for name in names:
        put(Path(folder, "labels", name), change(np.array(Image.open(streets / "real/val_masks" / name))))
        Path(folder, "images").mkdir(exist_ok=True)
        shutil.copy(streets / "real/val" / name, Path(folder, "images"))
    return {"images": f"{folder}/images", "labels": f"{folder}/labels"}


def test_finetuning_learns_a_new_class_from_partial_labels_and_is_not_scored_on_them(streets, trained, capsys):
    def scribbles(labels):
        labels[labels == CLASSES.index("sky")] = 6
        labels[:, ::2] = 255
        return labels

    keys = *QUICK, "trainer.max_steps=40", f"classes=[{','.join(CLASSES)},night sky]"
    result = uda_seg.finetune(
        *keys, checkpoint=trained, run_dir="run", **few(streets, "few", "0000.png", "0001.png", change=scribbles)
    )
    assert result["images"] == 3 and "leaves out 2 images" in capsys.readouterr().out
    sky = np.array(Image.open(streets / "real/val_masks/0004.png")) == CLASSES.index("sky")
    assert (uda_seg.load("run").predict(streets / "real/val/0004.png")[sky] == 6).mean() > 0.5
    config, parent = RunFolder("run").read_config(), RunFolder(trained).read_config()
    assert all(config[key] == parent[key] for key in ("source", "model", "crop", "augment")) and not config["prior"]


def test_the_loop_from_suggestions_keeps_earlier_labels_and_finds_new_names(streets, trained):
    uda_seg.suggest(checkpoint=trained, count=1, output="first")
    uda_seg.finetune(
        *QUICK, "trainer.max_steps=1", checkpoint=trained, images="first/images", labels="first/labels", run_dir="a"
    )
    uda_seg.suggest(checkpoint="a", count=1, output="second")
    [path] = Path("second/polygons").iterdir()
    shapes = json.loads(path.read_text())
    shapes["shapes"][-1]["label"] = "Car"
    path.write_text(json.dumps(shapes))
    keys = {"checkpoint": "a", "images": "second/images", "labels": "second/labels", "run_dir": "b"}
    with pytest.raises(UserError, match="'Car', and the model 'car'"):
        uda_seg.finetune(*QUICK, **keys)
    path.write_text(path.read_text().replace('"Car"', '"pothole"'))
    uda_seg.finetune(*QUICK, "trainer.max_steps=1", **keys)
    assert uda_seg.load("b").classes == (*CLASSES, "pothole") and len(saved("b")["data"]["labelled"]) == 2


def test_finetuning_reads_masks_by_the_runs_map_and_never_replaces_its_parent(streets):
    fit(*tiny(streets, "parent", "classes=null", "source.label_map={other:[0,1,2,3,4],car:5}", "trainer.max_steps=1"))
    keys = few(streets, "few", "0000.png", change=lambda labels: np.where(labels == 0, 255, labels).astype(np.uint8))
    uda_seg.finetune(*QUICK, "trainer.max_steps=1", checkpoint="parent", run_dir="run", **keys)
    assert saved("run")["config"]["labelled"]["label_map"] == {"other": [0, 1, 2, 3, 4], "car": 5, "ignore": [255]}
    with pytest.raises(UserError, match="would replace"):
        uda_seg.finetune(*QUICK, checkpoint="parent", run_dir="parent", overwrite=True, **keys)


@pytest.mark.slow
def test_a_student_that_began_unbalanced_resumes_so(streets, trained, monkeypatch):
    keys = "method=student", stored_labels(trained, streets, Path("labels"), "confident")
    fit(*tiny(streets, "straight", *keys, "method.balance=0"))
    interrupt(monkeypatch, 2, tiny(streets, "broken", *keys, "method.balance=0"))
    fit(*tiny(streets, "broken", *keys, "resume=true"))
    assert_same_weights("straight", "broken")


def test_a_student_learns_its_teachers_masks_and_resumes(streets, trained, monkeypatch):
    keys = (
        *QUICK,
        "model=tiny",
        f"checkpoint={trained}",
        "run_dir=run",
        "resume=true",
        "trainer.max_steps=80",
        "optimizer.warmup=5",
    )
    at_step(monkeypatch, 2, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted):
        uda_seg.distill(*keys)
    teacher, labels = uda_seg.load(trained), sorted(Path("run/teacher_labels").glob("*/0/*"))
    assert all(
        (np.array(Image.open(path)) == teacher.predict(streets / "real/rgb" / path.stem)).all() for path in labels
    )
    unseen = {path.name for path in (streets / "real/rgb").iterdir()} - {path.stem for path in labels}

    monkeypatch.setattr(distilling, "RECIPE", (*distilling.RECIPE, "optimizer.lr=1", "method.balance=0"))
    monkeypatch.setattr(distilling, "MOST_SIDE", 48)  # as a later release might
    rows = uda_seg.distill(*keys)["distillation"]
    theirs, ours = (
        np.stack([model.predict(streets / "real/rgb" / name) for name in unseen])
        for model in (teacher, uda_seg.load("run"))
    )
    ious = [((theirs == k) & (ours == k)).sum() / ((theirs == k) | (ours == k)).sum() for k in np.union1d(theirs, ours)]
    assert len(unseen) == 2 and rows["student"]["agreement"] == pytest.approx(100 * np.mean(ious))
    assert (theirs == ours).mean() > 0.7 and rows["teacher"]["miou"] == RunFolder(trained).read_metrics()["miou"]
    assert RunFolder("run").read_metrics()["distillation"]["student"]["megabytes"] > 1
