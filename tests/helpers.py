"""What several test files use."""

import importlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from uda_seg import Method, fit
from uda_seg.config.overrides import Request
from uda_seg.config.training import training_config
from uda_seg.errors import Interrupted

QUICK = (
    "logger=none",
    "trainer.accelerator=cpu",
    "trainer.precision=32",
    "trainer.enable_progress_bar=false",
    "snapshots=0",
)


def tiny(data_root, run_dir, *overrides):
    """The overrides of a run of a few steps on the demo's data."""
    sizes = ("crop=[32,48]", "batch_size=2", "trainer.max_steps=4")
    return ["experiment=demo", f"data_root={data_root}", f"run_dir={run_dir}", *QUICK, *sizes, *overrides]


def config_of(*overrides):
    return training_config(Request(overrides))


def command(name, *arguments):
    """Runs a command in this process, and gives its exit code."""
    return importlib.import_module(f"uda_seg.{name}").main([str(each) for each in arguments])


def spawn(name, *arguments, **options):
    line = [sys.executable, "-m", f"uda_seg.{name}", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, code=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def saved(run_dir):
    return torch.load(f"{run_dir}/last.ckpt", weights_only=True, map_location="cpu")


def assert_same_weights(first, second, **tolerance):
    first, second = saved(first)["state_dict"], saved(second)["state_dict"]
    torch.testing.assert_close(first, second, **tolerance or {"rtol": 0, "atol": 0})


def assert_same_updates(first, second, start, within=2e-3):
    """The runs have moved the network's weights from those of `start` alike, by relative norm."""
    begun, *ended = (saved(each)["state_dict"] for each in (start, first, second))
    names = [name for name in begun if name.startswith("model.") and name.endswith(("weight", "bias"))]
    one, other = (torch.cat([(state[name] - begun[name]).flatten() for name in names]) for state in ended)
    difference = (one - other).norm() / one.norm()
    assert difference < within, f"The updates differ by {difference:.1e}"


def at_step(monkeypatch, step, action):
    """Calls `action(method)` at the end of that step, once."""
    pending, original = [action], Method.training_step

    def training_step(self, batch):
        original(self, batch)
        if self.global_step == step and pending:
            pending.pop()(self)

    monkeypatch.setattr(Method, "training_step", training_step)


def interrupt(monkeypatch, step, keys, number=signal.SIGTERM):
    at_step(monkeypatch, step, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(Interrupted):
        fit(*keys)


def put(path, pixels, **options):
    """Saves an array or a Pillow image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def street_images(streets, part="real/val"):
    pixels = np.stack([np.array(Image.open(path)) for path in sorted((streets / part).iterdir())])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def stored_labels(trained, streets, folder, kind):
    """Labels the demo's target with a trained model, and gives the override that trains on them."""
    from uda_seg import load
    from uda_seg.inference.labelling import LABELLERS
    from uda_seg.training.building import build_data

    pool = build_data(config_of(*tiny(streets, "unused", "workers=0"))).target_pool
    LABELLERS[kind](load(trained, "cpu"), pool, folder)
    return f"pseudo_labels={folder}"


def method_keys(name, trained, streets, folder):
    """The overrides that run a method on the demo's data."""
    keys = [f"method={name}"]
    if name == "rare_mix":
        keys.append("method.teacher.start=0.3")
    if name == "dap":
        keys += ["prior=one_hot", "prior.projection=learned", "beta=random"]
    if name in ("fda_self_training", "distillation", "student"):
        keys.append(stored_labels(trained, streets, folder, "class_balanced"))
    if name.startswith("proda"):
        keys += [stored_labels(trained, streets, folder, "soft"), f"init={trained}", "method.prototype_momentum=0.9"]
    return keys + [f"method.mentor={trained}"] * (name == "distillation")


EVERYTHING = (
    "method=dap",
    "prior=one_hot",
    "beta=random",
    "method.masking=0.5",
    "method.dice=1",
    "method.refiners.vote={_target_:uda_seg.PrototypeVote,weight:3}",
    "method.refiners.alignment._target_=uda_seg.DistributionAlignment",
    "method.confidence.threshold=0.2",
    "crop=[112,64]",
    "batch_size=4",
    "augment.source_scale=[0.5,2]",
)
METHODS = [
    "source_only",
    "fda",
    "fda_self_training",
    "dacs",
    "dap",
    "vfm_uda",
    "rare_mix",
    "adversarial",
    "proda",
    "distillation",
    "student",
]
