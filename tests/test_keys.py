"""A key acts, or is refused: each key of the schema is changed in turn, under each shipped method."""

import pytest
import torch

from uda_seg import UserError, fit
from uda_seg.config.checking import entries
from uda_seg.config.overrides import Setting, is_below
from uda_seg.config.schema import SCHEMA
from uda_seg.keys import FREE

from .helpers import METHODS, config_of, method_keys, saved, tiny

# What rightly changes nothing, or is no single key of a run.
NEITHER = (
    "data_root",  # the paths below it count
    "source",  # a domain's keys say how files are read, which the tests of the files try one by one
    "target",
    "labelled",
    "model.backbone",  # the arguments of the network's parts, which checkpoints must fit
    "model.head",
    "guard",  # it acts only on a run that goes wrong
)
# Other values for the keys whose type does not give one.
OTHER = {
    "classes": ["a", "b", "c", "d", "e", "f"],
    "crop": [48, 64],
    "batch_size": 4,
    "init": None,
    "pseudo_labels": "nowhere",
    "sampling": "balanced",
    "prior": "one_hot",
    "augment.source_scale": [2, 2],
    "augment.target_scale": [2, 2],
    "augment.distortion": {"strength": 0.5},
    "model.pretrained": "nowhere",
    "model.mean": [0, 0, 0],
    "model.std": [9, 9, 9],
    "model.batch_norm": "fixed",
    "optimizer.algorithm": "adam",
    "optimizer.multipliers": {"*": 2},
    "optimizer.horizon": 100,
    "trainer.gradient_clip_val": 0.01,
    "beta.value": 0.2,
    "beta.choices": [0.3],
    "beta.high": 0.5,
    "beta.low": 0.08,
    "prior.projection": "fixed",
    "prior.shrink": "nearest",
    "prior.images": ["target"],
    "method.window": "rectangle",
    "method.mask_patch": 8,
    "method.paste": {"random": "smallest", "smallest": "random"},
    "method.mentor": "nowhere",
    "method.teacher.momentum": 0.1,
    "method.teacher.start": 0.9,
    "method.confidence.minimum": 0.6,
    "method.distortion.blur_chance": 0.0,
    "method.distortion.jitter_chance": 0.0,
    "method.refiners.prototypes.by": "width",
}
PER_METHOD = ("method", "beta", "prior", "augment.target_scale", "augment.distortion", "pseudo_labels")


def other_value(name, value):
    if name in OTHER:
        return OTHER[name][value] if name == "method.paste" else OTHER[name]
    if isinstance(value, bool):
        return not value
    assert isinstance(value, int | float), f"Give {name} another value in OTHER."
    return value + 1 if isinstance(value, int) and name != "method.confidence.threshold" else value / 2 or 0.5


def outcome(keys, **changes):
    metrics = fit(*keys, "overwrite=true", **changes)
    weights = [value.flatten() for name, value in saved("run")["state_dict"].items() if name.startswith("model.")]
    return dict(metrics), torch.cat(weights).numpy().tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_key_changes_the_outcome_or_is_refused(streets, trained, tmp_path, method):
    keys = tiny(streets, "run", f"init={trained}", *method_keys(method, trained, streets, tmp_path / "labels"))
    keys += ["crop=[32,64]", "optimizer.warmup=0", "target.val_include=0000", "target.include=000[0-3]"]
    keys += ["beta.value=0.05"] * method.startswith("fda")
    config, reference, idle, free = config_of(*keys), outcome(keys), [], [*NEITHER]
    for name, key, value, _, is_section in entries(SCHEMA, config.plain()):
        free += [name] * (FREE in key.marks)
        is_due = method == "dacs" or is_below(name, *PER_METHOD)
        if not is_due or is_section or is_below(name, *free) or name.endswith("_target_"):
            continue
        try:
            config_of(*keys, Setting(name, other := other_value(name, value)))
            idle += [name] * (outcome(keys, **{name: other}) == reference)
        except UserError:
            continue
    assert not idle


@pytest.mark.parametrize("method", ["fda", "adversarial", "proda"])
def test_a_users_loss_gets_every_pass_of_the_student(streets, trained, tmp_path, monkeypatch, method):
    seen = set()
    monkeypatch.setattr("tests.parts.Stop.forward", lambda _, each: seen.add((each.name, bool(each.weights.any()))))
    keys = method_keys(method, trained, streets, tmp_path / "labels")
    fit(*tiny(streets, "run", *keys, "method.losses.spy._target_=tests.parts.Stop", "trainer.max_steps=1"))
    assert seen == {(name, True) for name in ("source", "target", *["strong"] * (method == "proda"))}
