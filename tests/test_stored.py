"""What each released format stored goes on as that release would have.

`stopped` is a run of the default method with a prior, stopped at step 6 of 8, and `finished.ckpt` the weights that its
release ended with. `pipeline` has one finished stage.
"""

import shutil
from pathlib import Path

import pytest
import torch

import uda_seg

from .helpers import QUICK, assert_same_updates, noise, put, saved

STORED = Path(__file__).parent / "stored"
SMALL = ("model.backbone.options={channels:[8,8,8,8],stem_width:8}", "model.head.width=8", "crop=[64,64]", *QUICK)
RUN = ("experiment=demo", "method=rare_mix", "method.teacher.start=0.3", "prior=one_hot", "prior.dimension=8", *SMALL)
RUN += ("optimizer=sgd", "optimizer.lr=0.01", "trainer.max_steps=8", "run_dir=stopped", "resume=true")
PIPELINE = ("pipeline=fda_single_day", "pipeline.experiment=demo", "method=fda", "trainer.max_steps=2", *SMALL)
PIPELINE += ("run_dir=pipeline",)


@pytest.fixture(params=["format_1", "format_2"], autouse=True)
def _stored(request, _in_a_scratch_folder):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    shutil.copytree(STORED / "format_1/data", "data", dirs_exist_ok=True)


def test_a_stopped_run_ends_as_its_release_ended_it():
    for name in ("start", "expected"):
        Path(name).mkdir()
    shutil.copy("stopped/last.ckpt", "start")
    shutil.copy("finished.ckpt", "expected/last.ckpt")
    uda_seg.fit(*RUN)
    assert_same_updates("expected", "stopped", "start", within=0.02)
    assert saved("stopped")["uda_seg"]["format"] == 2
    assert uda_seg.load("finished.ckpt").predict(torch.zeros(1, 3, 8, 8, dtype=torch.uint8)).shape == (1, 8, 8)


def test_a_finished_stage_is_kept_unless_its_data_has_changed():
    assert uda_seg.pipeline(*PIPELINE, stage="labels1")["t0"]["state"] == "kept"
    put(Path("data/real/rgb/0001.png"), noise(96, 128, 3))
    with pytest.raises(uda_seg.UserError, match="stage t0"):
        uda_seg.pipeline(*PIPELINE)
