"""evaluate and compare: which images they score, with which keys, and what they claim."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchmetrics.functional.classification import multiclass_jaccard_index

import uda_seg
from uda_seg import UserError, compare, evaluate
from uda_seg.analysis.bootstrap import Bootstrap, Counts
from uda_seg.data.synthetic import CLASSES
from uda_seg.store import checkpoint

from .helpers import command, put, tiny
from .test_predict import reframed

VAL = {"images": "streets/real/val", "labels": "streets/real/val_masks"}


def read(path):
    return np.array(Image.open(path))


def miou(predictor, images, masks):
    """By torchmetrics, over the classes that occur."""
    predicted = torch.tensor(np.stack([predictor.predict(path) for path in images])).long()
    labels = torch.tensor(np.stack([read(path) for path in masks])).long()
    return 100 * multiclass_jaccard_index(predicted, labels, len(CLASSES), "macro", ignore_index=255).item()


def files(folder):
    return sorted(Path(folder).iterdir())


def changed(trained, path, change):
    content = checkpoint.read(trained)
    del content["path"]
    change(content)
    checkpoint.write(Path(path), content)
    return path


def blind_to_roads(content):
    content["state_dict"]["model.head.classify.bias"][3] = -1000


def counts_of(hits, union=100):
    hits = np.array(hits, float)[:, None]
    return Counts(hits, np.full_like(hits, union), np.ones_like(hits))


@pytest.mark.parametrize("images", [3, 5, 30])
def test_with_images_alike_in_size_the_interval_is_that_of_the_paired_t_test(images):
    rng = np.random.default_rng(0)
    first = rng.uniform(20, 70, images)
    second = first + rng.normal(3, 2, images)
    wanted = stats.ttest_rel(second, first).confidence_interval(0.9)
    value, interval = Bootstrap(images).difference(counts_of(first), counts_of(second), [0])
    assert value == pytest.approx((second - first).mean())
    assert interval == pytest.approx(wanted, abs=0.04 * np.ptp(wanted))


def test_a_class_in_too_few_images_has_no_interval():
    counts = counts_of([50, 60, 0, 0, 0])
    counts.unions[2:] = counts.labelled[2:] = 0
    assert Bootstrap(5).score(counts, [0]) == (pytest.approx(55), None)


class TestEvaluate:
    def test_it_gives_the_runs_score_and_follows_data_root(self, trained, own_streets):
        wanted = json.loads((trained / "metrics.json").read_text())
        assert command("evaluate", f"checkpoint={trained}/last.ckpt", "output=same") == 0
        found = json.loads(Path("same/metrics.json").read_text())
        assert found["iou"] == wanted["iou"] and found["interval"]["miou"][0] < wanted["miou"]
        assert command("evaluate", f"checkpoint={trained}", "output=same") == 1
        (own_streets / "real/val/0000.png").unlink()
        assert evaluate(checkpoint=[trained, trained], data_root="streets")["images"] == wanted["images"] - 1
        own_streets.rename("data")  # a folder that happens to have the default's name is not the run's
        assert evaluate(checkpoint=trained)["images"] == wanted["images"]

    @pytest.mark.parametrize("keys", [("images", "labels"), ("images", "val_labels"), ("val_images", "val_labels")])
    def test_it_scores_the_folders_that_are_named(self, trained, streets, tmp_path, keys):
        images = [put(tmp_path / "x" / path.name, read(path)[::-1]) for path in files(streets / "real/val")[:2]]
        masks = [put(tmp_path / "y" / path.name, read(path)[::-1]) for path in files(streets / "real/val_masks")[:2]]
        found = evaluate(checkpoint=trained, target=dict(zip(keys, "xy", strict=True)))
        predictor = uda_seg.load(trained)
        assert found["miou"] == pytest.approx(miou(predictor, images, masks), abs=1e-3)
        assert found["per_image"][1]["miou"] == pytest.approx(miou(predictor, images[1:], masks[1:]), abs=1e-3)
        assert found["interval"]["miou"] is None and str(tmp_path / "x") in str(found)

    @pytest.mark.parametrize(
        ("key", "options"),
        [
            ("size=60", {"size": 60}),
            ("target.size=60", {"size": 60}),
            ("flip=true", {"flip": True}),
            ("scales=[0.5,1]", {"scales": [0.5, 1]}),
            ("target.bands=[2,1,0]", {"bands": [2, 1, 0]}),
            ("target.intensity=[0,128]", {"intensity": [0, 128]}),
        ],
    )
    def test_keys_change_how_the_model_is_applied(self, trained, streets, key, options):
        folders = files(streets / "real/val"), files(streets / "real/val_masks")
        wanted = miou(uda_seg.load(trained, **options), *folders)
        assert evaluate(key, checkpoint=trained)["miou"] == pytest.approx(wanted, abs=1e-3)
        assert abs(wanted - json.loads((trained / "metrics.json").read_text())["miou"]) > 0.01

    def test_it_asks_about_images_of_another_size(self, trained, own_streets):
        path = reframed(trained, size=96, native_sizes=((20, 30), (24, 32)))
        with pytest.raises(UserError, match=r"size=96\..*size=384\."):
            evaluate(checkpoint=path, target=VAL | {"label_map": None})

    def test_it_leaves_a_runs_own_metrics_alone(self, trained):
        shutil.copytree(trained, "run")
        with pytest.raises(UserError, match="Choose another output"):
            evaluate(checkpoint="run", output="run", overwrite=True)
        assert Path("run/metrics.json").read_bytes() == (trained / "metrics.json").read_bytes()


@pytest.mark.parametrize(
    ("name", "keys", "named"),
    [
        ("evaluate", "target.images=nowhere target.labels=nowhere", "nowhere"),
        ("evaluate", "target.images=streets/real/val", "target.labels"),
        ("evaluate", "target.images=a target.val_images=b target.val_labels=c", "target.images"),
        ("evaluate", "target.margins=[0.1,0,0,0]", "target.margins"),
        ("evaluate", "target=cityscapes target.resample=bilinear", "target.resample"),
        ("evaluate", "target.size=60 size=70", "target.size"),
        ("evaluate", "target.intensity=[0,4095]", "target.intensity"),
        ("evaluate", "source.images=streets/sim/rgb", "source.images"),
        ("evaluate", "overwrite=true", "overwrite"),
        ("evaluate", "target.images=streets/real/val target.labels=streets/real/val_masks data_root=d", "data_root"),
        ("analyze", "source.size=60", "source.size"),
        ("analyze", "target.hold_back=0.1", "target.hold_back"),
        ("select", "target.val_labels=streets/real/val_masks", "target.val_labels"),
        ("suggest", "output=out target.labels=streets/real/val_masks", "target.labels"),
        ("suggest", "output=out input=a target.images=b", "input"),
        ("compare", "", "before_adaptation.ckpt"),
        ("predict", "input=streets/real/val output=out intensity=[0,4095]", "intensity"),
        ("predict", "input=streets/real/val output=out scales=[0]", "scales"),
        ("export", "output=a.onnx shape=[720]", "shape"),
    ],
)
def test_a_key_that_would_not_act_is_refused(trained, streets, name, keys, named, capsys):
    Path("streets").symlink_to(streets)
    assert command(name, f"{'runs' if name == 'select' else 'checkpoint'}={trained}", *keys.split()) == 1
    assert named in capsys.readouterr().err and files(".") == [Path("streets")]


@pytest.mark.parametrize("name", ["export", "convert", "report"])
def test_a_named_output_is_never_an_input(trained, name, capsys):
    shutil.copytree(trained, "run")
    Path("link").symlink_to("run")
    keys = {"export": ["checkpoint=run"], "convert": ["format=fda", "input=run/last.ckpt"], "report": ["runs=run"]}
    assert command(name, *keys[name], "output=link/last.ckpt", "overwrite=true") == 1
    assert "replace the input" in capsys.readouterr().err


@pytest.fixture(scope="module")
def taught(trained, streets, tmp_path_factory):
    """A run that also trained on two of the validation images, with other labels, and that has one more class."""
    root = tmp_path_factory.mktemp("taught")
    shutil.copy(streets / "real/val/0001.png", put(root / "images/0001.png", np.zeros((1, 1), np.uint8)))
    put(root / "images/renamed.bmp", read(streets / "real/val/0003.png"))
    for name in ("0001", "renamed"):
        put(root / f"labels/{name}.png", np.arange(96 * 128).reshape(96, 128).astype(np.uint8) % 7)
    keys = f"labelled.images={root}/images", f"labelled.labels={root}/labels", f"classes=[new,{','.join(CLASSES)}]"
    uda_seg.fit(*tiny(streets, root / "run", *keys, f"init={trained}", "trainer.max_steps=1"))
    return root / "run"


class TestImagesThatWereTrainedOn:
    def test_they_are_left_out_even_under_other_names(self, taught):
        found = evaluate(checkpoint=taught)
        assert [each["name"] for each in found["per_image"]] == ["0000.png", "0002.png", "0004.png"]
        assert found["left_out"] == ["0001.png", "0003.png"] and "0003.png" in str(found)

    def test_the_checkpoint_alone_knows_them(self, taught):
        path = changed(taught, "alone.ckpt", lambda content: content["config"]["labelled"].update(images="gone"))
        assert evaluate(checkpoint=path)["left_out"] == ["0001.png"]

    def test_a_score_of_the_source_says_so_also_without_a_record(self, trained, streets):
        path = changed(trained, "old.ckpt", lambda content: content.pop("data"))
        target = {"images": streets / "sim/rgb", "labels": streets / "sim/masks"}
        found = compare(checkpoint=[changed(path, "blind.ckpt", blind_to_roads), path], target=target)
        assert len(found["trained_on"]) == 20 and "trained on" in str(found)
        assert found["miou"]["difference"]["interval"][0] > 0 and found["better"] is None

    def test_both_models_are_compared_without_them_and_by_class_name(self, trained, taught):
        found = compare(checkpoint=[taught, trained])
        assert found["images"] == 3 and found["differing"] < 50 and list(found["iou"]) == ["new", *CLASSES]
        assert found["better"] is None and "too few" in found["verdict"]


class TestCompare:
    def test_one_run_is_compared_with_its_model_from_before_adaptation(self, trained, streets):
        shutil.copytree(trained, "<b>run")
        before = changed(trained, "<b>run/before_adaptation.ckpt", blind_to_roads)
        found = compare(checkpoint="<b>run", output="out")
        folders = files(streets / "real/val"), files(streets / "real/val_masks")
        first, second = (miou(uda_seg.load(path), *folders) for path in (before, trained))
        assert found["miou"]["difference"]["value"] == pytest.approx(second - first, abs=1e-3)
        assert found["better"] == "<b>run" and found["verdict"].startswith("B is better")
        assert compare(checkpoint=["<b>run", before])["verdict"].startswith("A is better")
        assert json.loads(Path("out/comparison.json").read_text())["verdict"] == found["verdict"]

        page = Path("out/comparison.html").read_text()
        assert "<b>run" not in page + found._repr_html_() and "<b>run" in html.unescape(page)
        assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
        lowest_first = [each["name"] for each in sorted(found["per_image"], key=lambda each: each["miou"][1])]
        assert re.findall(r"<figcaption>(\d+\.png)", page) == lowest_first

    def test_without_labels_it_claims_nothing(self, trained, streets):
        paths, images = [trained, changed(trained, "blind.ckpt", blind_to_roads)], files(streets / "real/val")
        found = compare(checkpoint=paths, target={"images": streets / "real/val"}, output="out")
        first, second = (np.stack(list(map(uda_seg.load(path).predict, images))) for path in paths)
        assert found["differing"] == pytest.approx(100 * (first != second).mean())
        assert found["miou"] is found["better"] is None and "better" not in Path("out/comparison.html").read_text()
