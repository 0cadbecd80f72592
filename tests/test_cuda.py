"""What only a GPU can show. These need no network and no data set."""

from functools import partial

import numpy as np
import pytest
import torch

from uda_seg import fit, fourier_transfer, load
from uda_seg.methods.base import Method

from .helpers import (
    EVERYTHING,
    METHODS,
    assert_same_updates,
    assert_same_weights,
    finish,
    interrupt,
    method_keys,
    noise,
    saved,
    spawn,
    street_images,
    tiny,
)
from .test_ops import plain_swap

pytestmark = pytest.mark.cuda
GPU = ("trainer.accelerator=cuda", "trainer.precision=auto")


@pytest.mark.parametrize("size", [(512, 1024), (333, 515), (7, 9)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_swap_equals_the_cpus(size, dtype):
    source, target = noise(2, 2, 3, *size)
    with torch.autocast("cuda", dtype):
        found = fourier_transfer(torch.from_numpy(source).cuda(), torch.from_numpy(target).cuda(), 0.09)
    np.testing.assert_allclose(found.cpu(), plain_swap(source, target, 0.09), atol=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_an_ordinary_step_never_waits_for_the_gpu(streets, trained, tmp_path, monkeypatch, method):
    original, watched = Method.training_step, []

    def training_step(self, batch):
        if 3 <= batch.step < 9:
            watched.append(batch.step)
            torch.cuda.set_sync_debug_mode("error")
        try:
            original(self, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    keys = method_keys(method, trained, streets, tmp_path / "labels")
    monkeypatch.setattr(Method, "training_step", training_step)
    fit(*tiny(streets, "run", *keys, *GPU, "trainer.max_steps=10", "trainer.gradient_clip_val=1"))
    assert len(watched) == 6


def test_a_deterministic_run_resumes_exactly(streets, monkeypatch):
    keys = (*EVERYTHING, *GPU, "trainer.deterministic=true")
    try:
        fit(*tiny(streets, "straight", *keys))
        interrupt(monkeypatch, 2, tiny(streets, "broken", *keys))
        fit(*tiny(streets, "broken", *keys, "resume=true"))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same_weights("straight", "broken")


def test_float16_trains_with_a_scaler(streets):
    keys = ("trainer.precision=16-mixed", "trainer.max_steps=80", "source.hold_back=0.2")
    assert fit(*tiny(streets, "run", *GPU, *keys))["source"]["miou"] > 25


def test_predictions_equal_the_cpus(trained, streets):
    images = street_images(streets)
    assert (load(trained, "cuda").predict(images) == load(trained, "cpu").predict(images)).float().mean() > 0.995


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_equal_one(streets, trained):
    keys = (*EVERYTHING, f"init={trained}", "optimizer=sgd", "optimizer.lr=0.01", "trainer.accelerator=cuda")
    fit(*tiny(streets, "one", *keys))
    finish(spawn("train", *tiny(streets, "two", *keys, "trainer.devices=2")))
    assert_same_updates("one", "two", trained, within=0.05)  # TF32 rounds to three digits


@pytest.mark.parametrize("compile", ["false", "true"])
def test_cuda_graphs_give_the_eager_updates(streets, trained, compile):
    keys = ("method=vfm_uda", f"init={trained}", "optimizer=sgd", "optimizer.lr=0.01", "trainer.accelerator=cuda")
    keys += ("crop=[64,64]", "trainer.max_steps=8")
    fit(*tiny(streets, "eager", *keys))
    fit(*tiny(streets, "graphs", *keys, "trainer.cuda_graphs=true", f"trainer.compile={compile}"))
    assert_same_updates("eager", "graphs", trained, within=0.05)


def test_float16_with_sgd_survives_a_skipped_first_step(streets, monkeypatch):
    monkeypatch.setattr("torch.amp.GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**30))
    fit(*tiny(streets, "run", *GPU, "trainer.precision=16-mixed", "optimizer=sgd", "trainer.max_steps=40"))
    assert all(value.isfinite().all() for value in saved("run")["state_dict"].values())


def test_a_transformer_trains_deterministically(streets):
    model = ("model=dinov2_s", "model.pretrained=false", "model.backbone.options={depth:1}", "crop=[56,56]")
    try:
        for run_dir in ("first", "second"):
            fit(*tiny(streets, run_dir, *model, *GPU, "method=vfm_uda", "trainer.deterministic=true"))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same_weights("first", "second")
