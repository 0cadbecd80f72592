"""check, analyze and select."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import norm

from uda_seg import fit
from uda_seg.analysis.collapse import collapsed
from uda_seg.analysis.confusable import most_confused, separation
from uda_seg.store import checkpoint

from .helpers import at_step, command, noise, put, tiny

FOLDERS = (
    "experiment=folders",
    "source.images=streets/sim/rgb",
    "source.labels=streets/sim/masks",
    "target.images=streets/real/rgb",
)


@pytest.mark.parametrize("distance", [0, 1, 2, 4])
def test_the_overlap_of_gaussians(distance):
    mixing = torch.linalg.qr(torch.randn(16, 16)).Q * torch.linspace(1, 3, 16)
    first, second = torch.randn(2, 10000, 16)
    second[:, 0] += distance
    found = separation(first @ mixing, second @ mixing)
    assert found.overlap == pytest.approx(2 * norm.cdf(-distance / 2), abs=0.025)
    assert found.distance == pytest.approx(distance * mixing[0].norm().item(), abs=0.2)
    assert found.spreads == pytest.approx([mixing.norm().item()] * 2, rel=0.02)


def test_few_samples_in_many_dimensions_do_not_look_apart():
    assert separation(*torch.randn(2, 200, 512)).overlap > 0.85
    assert separation(torch.randn(3, 8), torch.randn(100, 8)) is None


def test_confusion_counts_by_share_and_not_by_pixels():
    assert most_confused(torch.tensor([[9000, 900, 0], [0, 9000, 0], [0, 5, 5]]), 2) == [(1, 2), (0, 1)]


def test_analyze(trained, capsys):
    assert command("analyze", f"checkpoint={trained}", "pairs=[[road,sky]]", "output=given", "most_images=10") == 0
    rows = json.loads(Path("given/analysis.json").read_text())["pairs"]
    assert [(row["first"], row["domain"]) for row in rows] == [("road", "source"), ("road", "target")] and rows[0][
        "overlap"
    ] < 0.2
    assert command("analyze", f"checkpoint={trained}", "output=found") == 0
    assert (
        len(json.loads(Path("found/analysis.json").read_text())["pairs"]) == 6
        and Image.open("found/overlap.png").width > 500
    )
    assert command("analyze", f"checkpoint={trained}", "pairs=[[road,skye]]") == 1
    assert "Did you mean sky" in capsys.readouterr().err


def test_select_flags_a_sure_model_of_one_class_and_ranks_nothing(trained, own_streets, tmp_path):
    runs = shutil.copytree(trained, tmp_path / "runs/a").parent
    content = checkpoint.read(trained)
    del content["path"]
    content["state_dict"]["model.head.classify.bias"][0] = 1000
    checkpoint.write(runs / "a/snapshots/step_000050.ckpt", content)
    shutil.rmtree(own_streets / "real/val_masks")
    assert command("select", "runs=runs", "data_root=streets", "output=ranked") == 0
    found = json.loads(Path("ranked/agreement.json").read_text())["checkpoints"]
    flags = [(Path(entry["checkpoint"]).stem, entry["outlier"]) for entry in found]
    assert flags[1:] == [("step_000040", False), ("step_000050", True), ("last", False)]


def test_collapse_is_a_fall_from_a_real_share():
    assert collapsed({10: [0.9, 0.1, 0.0005], 20: [0.9, 0.08, 0], 30: [0.98, 0.02, 0], 40: [1, 0.001, 0]}) == {1: 20}


def test_a_collapse_raises_an_alarm_that_names_the_last_healthy_snapshot(streets, trained, monkeypatch, capsys):
    at_step(monkeypatch, 5, lambda method: method.model.head.classify.bias.data[3].fill_(-100))
    metrics = fit(
        *tiny(
            streets, "run", "method=dacs", f"init={trained}", "optimizer.lr=1e-6", "trainer.max_steps=6", "snapshots=2"
        )
    )
    [alarm] = [each for each in metrics["alarms"] if "'road'" in each]
    assert "step_000004.ckpt" in alarm and alarm in capsys.readouterr().err


def test_check_lists_every_fault_at_once(own_streets, capsys):
    (own_streets / "sim/masks/0001.png").unlink()
    (own_streets / "sim/rgb/0002.png").write_text("")
    (own_streets / "real/rgb/0003.png").write_text("not an image")
    put(own_streets / "sim/masks/0004.png", 0 * noise(5, 5))
    put(own_streets / "sim/masks/0005.png", 0 * noise(96, 128) + 77)
    shutil.copy(own_streets / "real/val/0000.png", own_streets / "sim/rgb/0006.png")
    validation = "target.val_images=streets/real/val", "target.val_labels=streets/real/val_masks"
    assert command("check", *FOLDERS, *validation, "classes=[a,b,c,d,e,f]") == 1
    error = capsys.readouterr().err
    assert "6 faults" in error and all(f"000{n}.png" in error for n in range(1, 7))


def test_checks_proposed_map_passes_the_check(own_streets, capsys):
    shutil.copy(own_streets / "real/val/0000.png", own_streets / "real/rgb/copy.png")
    assert command("check", *FOLDERS) == 1
    [proposal] = [line.strip(' "') for line in capsys.readouterr().out.splitlines() if "label_map=" in line]
    assert (
        command(
            "check",
            *FOLDERS,
            proposal,
            "target.val_images=streets/real/val",
            "target.val_labels=streets/real/val_masks",
            "run_dir=out",
        )
        == 0
    )
    output = capsys.readouterr().out
    share = 100 * np.mean([np.array(Image.open(path)) == 3 for path in (own_streets / "sim/masks").iterdir()])
    assert f"{share:.2f}" in output and "597×448" in output and "copy.png" in output
    assert Image.open("out/contact_sheet.png").width // 280 == 3  # with no β, nothing is restyled
