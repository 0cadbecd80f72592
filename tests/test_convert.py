"""The authors' released files."""

import json
import os
import pickle

import numpy as np
import pytest
import torch

import uda_seg
from uda_seg.data.classes import CITYSCAPES
from uda_seg.store import checkpoint

from .helpers import command, noise
from .released import Plain, deeplab_state, proda_state, vgg_state

IMAGES = torch.from_numpy(noise(1, 3, 50, 210))  # wide enough for the largest dilation to reach something


def converted(format, content):
    torch.save(content, "theirs.pth")
    assert command("convert", f"format={format}", "input=theirs.pth", "output=ours.ckpt") == 0
    return uda_seg.load("ours.ckpt", "cpu").members[0]


def assert_logits(member, wanted, images=IMAGES):
    assert (member.model(images).logits - wanted).abs().max() < 1e-4 * wanted.abs().max()


def test_fda():
    member = converted("fda", state := deeplab_state())
    assert_logits(member, Plain(state).deeplab(IMAGES, branches=4))
    assert (member.framing.size, member.framing.upsample) == ((576, 1344), "probabilities")


def test_dacs_adds_only_the_branches_that_it_trained(capsys):
    state = deeplab_state()
    member = converted(
        "dacs", {"iteration": 1, "config": {"a": 1}, "model": {f"module.{k}": v for k, v in state.items()}}
    )
    assert_logits(member, Plain(state).deeplab(IMAGES, branches=2))
    assert member.framing.size == (512, 1024)
    assert command("convert", "format=fda", "input=theirs.pth", "output=other.ckpt") == 1
    assert "format=dacs" in capsys.readouterr().err


def test_proda():
    state = proda_state(16)
    member = converted("proda", {"ResNet101": {"model_state": state}, "iter": 3, "best_iou": np.float64(0.5)})
    assert_logits(member, Plain(state).proda(IMAGES))
    assert len(member.model.classes) == 16 and "train" not in member.model.classes


@pytest.mark.slow
def test_fdas_vgg():
    assert_logits(converted("fda", state := vgg_state()), Plain(state).fcn(IMAGES[..., :45]), IMAGES[..., :45])


def test_a_file_of_the_wrong_kind_is_refused_with_the_keys_that_differ(tmp_path, capsys):
    torch.save({"conv1.weight": torch.zeros(8, 3, 7, 7), "decoder.weight": torch.zeros(1)}, "theirs.pth")
    assert command("convert", "format=fda", "input=theirs.pth", "output=ours.ckpt") == 1
    error = capsys.readouterr().err
    assert (
        "Unexpected: decoder.weight" in error
        and "Missing: backbone.bn1.weight" in error
        and "shape: backbone.conv1" in error
    )
    assert not (tmp_path / "ours.ckpt").exists()


@pytest.mark.parametrize("save", [torch.save, lambda content, path: path.write_bytes(pickle.dumps(content, 2))])
def test_objects_are_never_unpickled(tmp_path, capsys, save):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "intruded"),)

    save({"ResNet101": Intruder()}, tmp_path / "theirs.pkl")
    assert command("convert", "format=proda", "input=theirs.pkl", "output=ours.ckpt") == 1
    assert "never loaded" in capsys.readouterr().err and not (tmp_path / "intruded").exists()


@pytest.mark.parametrize(
    ("keys", "means"), [([], {"miou"}), (["source=synthia", "target=cityscapes"], {"miou", "miou_13"})]
)
def test_a_checkpoint_without_a_run_is_scored_on_cityscapes(downloads, tmp_path, keys, means):
    model = uda_seg.build_model("tiny", list(CITYSCAPES))
    checkpoint.write(tmp_path / "ours.ckpt", checkpoint.weights_only(model, uda_seg.Framing()))
    assert command("evaluate", "checkpoint=ours.ckpt", f"data_root={downloads}", "output=scores", *keys) == 0
    metrics = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert {key for key in metrics if "miou" in key} == means
    assert [name for name, row in zip(CITYSCAPES, metrics["confusion"], strict=True) if sum(row)] == [
        "road",
        "sky",
        "car",
    ]
