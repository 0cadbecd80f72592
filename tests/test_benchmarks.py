"""The adaptation benchmark judges what a straight run gives."""

import shutil
from pathlib import Path

import pytest

from benchmarks import adaptation
from uda_seg import fit

from .helpers import assert_same_weights


@pytest.mark.slow
def test_the_twin_equals_a_straight_run_and_nothing_is_run_twice(streets):
    for own, theirs in {
        "source/images": "sim/rgb",
        "source/labels": "sim/masks",
        "target/images": "real/val",
        "target/labels": "real/val_masks",
    }.items():
        shutil.copytree(streets / theirs, Path("pair", own))
    keys = ["model=tiny", "source.size=96", "crop=[64,64]", "trainer.max_steps=6", "trainer.precision=32"]
    arguments = ["pair", "--ceiling", "--keys", *keys, "method.teacher.start=0.5", "guard=0"]
    [(_, twin, adapted, gain, ceiling)] = rows = adaptation.main(arguments)

    straight = fit(*adaptation.pair_keys("pair", None), *keys, "method=source_only", "logger=none", "run_dir=straight")
    assert_same_weights("straight", *Path("runs/adaptation/pair").glob("twin-*"))
    assert twin == straight["miou"] and gain == adapted - twin and ceiling is not None
    written = {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.*")}
    assert adaptation.main(arguments) == rows
    assert written == {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.*")}
