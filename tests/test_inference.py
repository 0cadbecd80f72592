"""Predicting, scoring, pseudo-labelling and exporting."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchmetrics.functional.classification import multiclass_jaccard_index

import uda_seg
from uda_seg import Framing, Predictor, UserError
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.synthetic import CLASSES
from uda_seg.inference import labelling
from uda_seg.inference.scoring import ConfusionMatrix, summarise
from uda_seg.inference.tiles import spans
from uda_seg.store import checkpoint
from uda_seg.training.building import build_data

from .helpers import command, config_of, put, street_images, tiny


@pytest.fixture
def models(trained):
    return [
        checkpoint.restore(checkpoint.read(path))[0].requires_grad_(False)
        for path in (trained, trained / "snapshots/step_000020.ckpt")
    ]


def up(maps, size=(96, 128)):
    return F.interpolate(maps.double(), size, mode="bilinear")


def agreement(first, second):
    return (torch.as_tensor(first) == torch.as_tensor(second)).double().mean()


def test_iou_equals_torchmetrics_over_the_whole_set():
    predicted, labels = torch.randint(19, (2, 3, 20, 20)).to(torch.uint8)
    labels[:, :5] = 255
    confusion = ConfusionMatrix(20)
    for pair in zip(predicted, labels, strict=True):
        confusion.update(*pair)
    wanted = 100 * multiclass_jaccard_index(predicted.long(), labels.long(), 19, "none", ignore_index=255)
    metrics = summarise(confusion.compute(), [str(n) for n in range(20)], {"miou_2": ["3", "4"]})
    assert list(metrics["iou"].values()) == pytest.approx([*wanted.tolist(), None])
    assert (metrics["miou"], metrics["miou_2"]) == pytest.approx((wanted.mean().item(), wanted[3:5].mean().item()))


def test_an_image_is_resized_as_pillow_does_and_its_mask_comes_back_at_full_size(models, streets):
    images = street_images(streets)
    small = np.stack(
        [Image.fromarray(x.permute(1, 2, 0).numpy()).resize((96, 72), Image.Resampling.BICUBIC) for x in images]
    )
    wanted = up(models[0](torch.from_numpy(small).permute(0, 3, 1, 2)).logits).argmax(1)
    assert agreement(Predictor([(models[0], Framing(72))]).predict(images), wanted) > 0.99


@pytest.mark.parametrize("upsample", ["logits", "probabilities"])
def test_an_ensemble_averages_the_softmax(models, streets, upsample):
    images = street_images(streets)
    each = [
        up(m(images).logits).softmax(1) if upsample == "logits" else up(m(images).logits.softmax(1)) for m in models
    ]
    labels, confidence = Predictor([(model, Framing(upsample=upsample)) for model in models]).segment(
        images, confidence=True
    )
    assert agreement(labels, sum(each).argmax(1)) > 0.9999 > agreement(labels, each[0].argmax(1))
    np.testing.assert_allclose(confidence, sum(each).amax(1) / 2, atol=1e-5)


@given(st.integers(1, 300), st.integers(2, 100))
def test_tiles_decide_each_pixel_once_and_away_from_their_cut_edges(length, tile):
    positions, decided = np.arange(length), []
    for span, own, inner in spans(length, tile):
        assert len(positions[span]) == min(tile, length) and (positions[span][inner] == positions[own]).all()
        assert span.start == 0 or inner.start >= tile // 4
        decided += positions[own].tolist()
    assert decided == positions.tolist()


def test_a_large_image_is_tiled(models, streets):
    image, sizes = street_images(streets)[:1].repeat(1, 1, 4, 4), []
    predictor = Predictor([(models[0], Framing(tile=256))])
    whole = predictor.predict(image, tile=False)
    models[0].register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    assert agreement(predictor.predict(image), whole) > 0.99
    assert sizes == [(256, 256)] * 6


def test_fdas_pseudo_labels_equal_sorting_all_confidences(models, streets, tmp_path):
    pool = build_data(config_of(*tiny(streets, "unused", "workers=0"))).target_pool
    predictor = Predictor([(model, Framing((50, 70), upsample="probabilities")) for model in models])
    labelling.class_balanced_labels(predictor, pool, tmp_path / "labels", cap=0.8)
    confidence, wanted = (sum(up(m(street_images(streets, "real/rgb")).logits).softmax(1) for m in models) / 2).max(1)
    thresholds = torch.zeros(len(CLASSES), dtype=torch.float64)
    for c in wanted.unique():
        ordered = confidence[wanted == c].sort().values
        thresholds[c] = min(0.8, ordered[min(round(0.66 * len(ordered)), len(ordered) - 1)])
    assert 0 < thresholds[thresholds > 0].min() < thresholds.max() == 0.8
    store = PseudoLabels.open(tmp_path / "labels")
    found = np.stack([store.read_hard(0, sample, CLASSES) for sample in pool.samples])
    assert agreement(found, wanted.masked_fill(confidence < thresholds[wanted], 255)) > 0.9995
    assert len(list((tmp_path / "labels/0").iterdir())) == len(pool.samples)


def test_a_class_of_one_pixel_or_none_has_a_threshold():
    histograms = torch.zeros(2, labelling.LEVELS, dtype=torch.long)
    histograms[0, 700] = 1
    assert labelling.threshold_levels(histograms, 0.66, 0.9).tolist() == [700, 0]


def test_prodas_labels_and_their_passing_by_class_name(models, streets, tmp_path):
    pool = build_data(config_of(*tiny(streets, "unused", "workers=0"))).target_pool
    model, image = models[0], street_images(streets, "real/rgb")[:1]
    labelling.confident_labels(Predictor([(model, Framing())]), pool, tmp_path / "hard", 0.7)
    labelling.soft_labels(Predictor([(model, Framing())]), pool, tmp_path / "soft")
    confidence, labels = (
        (up(model(image).logits).softmax(1) + up(model(image.flip(3)).logits).softmax(1).flip(3)) / 2
    ).max(1)
    wanted = torch.tensor([1, 255, 255, 0, 255, 255])[labels].masked_fill(confidence <= 0.7, 255)
    assert agreement(PseudoLabels.open("hard").read_hard(0, pool.samples[0], ["road", "sky"]), wanted) > 0.9995
    soft = PseudoLabels.open("soft").read_soft(0, pool.samples[0], ["road", "sky"])
    np.testing.assert_allclose(soft, up(model(image).logits, (13, 17)).softmax(1)[0, [3, 0]], atol=1e-3)


def test_the_manuals_onnx_lines_give_the_masks_that_were_scored(models, streets, tmp_path):
    checkpoint.write(tmp_path / "a.ckpt", checkpoint.weights_only(models[0], Framing(size=150, tile=128)))
    assert command("export", "checkpoint=a.ckpt", "output=model.onnx", "probabilities=true") == 0
    session = onnxruntime.InferenceSession("model.onnx")
    assert [each.name for each in session.get_inputs()] == ["images"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)
    assert str(Path(uda_seg.__file__).parent).encode() not in Path("model.onnx").read_bytes()

    image = street_images(streets)[:1].repeat(1, 1, 2, 3)
    put(tmp_path / "photo.png", image[0].permute(1, 2, 0).numpy())
    manual = (Path(__file__).parents[1] / "docs/deployment.md").read_text()
    exec(next(block for block in manual.split("```python")[1:] if "onnxruntime" in block).split("```")[0], found := {})
    predictor = uda_seg.load("a.ckpt", "cpu")
    [found_probabilities] = session.run(["probabilities"], {"images": image.numpy()})
    np.testing.assert_allclose(found_probabilities, predictor.probabilities(image, image.shape[2:]), atol=1e-3)
    assert (
        agreement(found["mask"], predictor.predict(image)[0])
        >= 0.999
        > agreement(found["mask"], predictor.predict(image, False)[0])
    )


def test_stored_files_of_format_1_still_open(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored/format_1", tmp_path / "stored")
    image = torch.from_numpy(np.array(Image.open(stored / "data/real/val/0000.png"))).permute(2, 0, 1)[None]
    assert (
        agreement(uda_seg.load(stored / "run", "cpu").predict(image)[0], np.array(Image.open(stored / "mask.png")))
        > 0.999
    )
    uda_seg.write_report(stored / "run", "report.html")
    keys = (stored / "overrides.txt").read_text().split()
    assert (
        uda_seg.fit(*keys, "data_root=stored/data", "run_dir=stored/run", "pseudo_labels=stored/labels", "resume=true")[
            "step"
        ]
        == 40
    )

    content = checkpoint.read(stored / "run")
    content["uda_seg"]["format"] += 1
    torch.save({key: content[key] for key in ("uda_seg", "state_dict")}, "future.ckpt")
    with pytest.raises(UserError, match="Upgrade"):
        uda_seg.load("future.ckpt")
