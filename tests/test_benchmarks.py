"""The benchmarks on real pairs judge what a user's own commands give."""

import shutil
import statistics
from pathlib import Path

import pytest

import uda_seg
from benchmarks import adaptation, few_labels, priors, students
from uda_seg import fit

from .helpers import QUICK, assert_same_weights, saved

pytestmark = pytest.mark.slow
TINY = ["model=tiny", "source.size=96", "crop=[64,64]", "trainer.max_steps=6", "trainer.precision=32"]
RECIPE = [*TINY, "method.teacher.start=0.5", "guard=0"]
RUNS, SCORED = Path("runs/adaptation/pair"), ["0001.png", "0003.png"]


@pytest.fixture(autouse=True)
def pair(streets):
    folders = {"source/images": "sim/rgb", "source/labels": "sim/masks"}
    for own, theirs in (folders | {"target/images": "real/val", "target/labels": "real/val_masks"}).items():
        shutil.copytree(streets / theirs, Path("pair", own))


def score(run):
    return uda_seg.evaluate(checkpoint=run, target={"val_include": SCORED})["miou"]


def learned(run, role):
    return {name.partition("/")[2] for name in saved(run)["data"][role]}


def test_both_sides_equal_straight_runs_and_nothing_is_run_twice():
    arguments = ["pair", "--ceiling", "--keys", *RECIPE]
    [(_, twin, adapted, gain, ceiling)] = rows = adaptation.main(arguments)

    sides = {"twin": ([*TINY, "method=source_only"], twin), "recipe": (RECIPE, adapted)}
    for side, (keys, miou) in sides.items():
        assert miou == fit(*adaptation.pair_keys("pair", None), *keys, "logger=none", run_dir=side)["miou"]
        assert_same_weights(side, *RUNS.glob(f"{side}-*"))
    assert gain == adapted - twin and ceiling is not None
    written = {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.*")}
    assert adaptation.main(arguments) == rows
    assert written == {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.*")}


def test_few_labels_are_scored_on_images_that_were_not_on_offer():
    options = ["--counts", "2", "--draws", "1", "--finetune", "trainer.max_steps=2"]
    [(_, before, *after)] = few_labels.main(["pair", "--keys", *RECIPE, *options])
    runs = list(RUNS.glob("few_labels-*/*/run"))
    assert before == score(*RUNS.glob("recipe-*")) and set(after) == set(map(score, runs))
    assert all(len(names := learned(run, "labelled")) == 2 and names.isdisjoint(SCORED) for run in runs)


def test_a_student_is_scored_on_images_that_it_never_saw():
    row = students.main(["pair", "--keys", *RECIPE, "--distill", "model=tiny", "trainer.max_steps=2"])["pair"]
    [student] = RUNS.glob("students-*/student")
    assert (row["teacher"], row["student"]) == (score(*RUNS.glob("recipe-*")), score(student))
    assert learned(student, "target") == {"0000.png", "0002.png", "0004.png"}


def test_each_prior_is_scored_over_straight_runs_of_its_seeds(downloads):
    keys = [*TINY, "target.size=96"]
    options = ["--data-root", str(downloads), "--priors", "none", "random", "--seeds", "0", "1"]
    rows = priors.main(["day", *options, "--keys", *keys])
    methods = {"none": ["experiment=dacs_day"], "random": ["experiment=dap_day", "prior=random"]}
    for (_, prior, miou, deviation, *_), (name, method) in zip(rows, methods.items(), strict=True):
        straight = [*method, *keys, *QUICK, f"data_root={downloads}"]
        scores = [fit(*straight, seed=seed, run_dir=f"{name}{seed}")["miou"] for seed in (0, 1)]
        assert (prior, miou, deviation) == (name, statistics.fmean(scores), statistics.stdev(scores))
        for run in Path("runs/adaptation/day").glob(f"{name}-*"):
            assert_same_weights(run, f"{name}{saved(run)['config']['seed']}")
