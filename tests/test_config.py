"""Composing configs, and refusing bad ones."""

import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

import uda_seg
import uda_seg.__main__ as cli
from uda_seg import UserError
from uda_seg.config.overrides import Request, Setting
from uda_seg.config.sections import keys_of
from uda_seg.config.training import training_config

from .helpers import command, config_of, tiny

CONF = Path(str(files("uda_seg") / "conf"))


def options(group):
    names = (str(path.relative_to(CONF / group).with_suffix("")) for path in sorted((CONF / group).rglob("*.yaml")))
    return [name for name in names if not name.startswith("base/")]


@pytest.mark.parametrize("experiment", options("experiment"))
def test_every_experiment_composes_and_has_a_source_only_baseline(experiment):
    config, baseline = (config_of(f"experiment={experiment}", *keys) for keys in ([], ["method=source_only"]))
    config.source.build(size=None).classes(config.classes or ["a", "b"])
    assert (baseline.beta.value, baseline.prior, baseline.method.masking) == (0, None, 0)
    config, baseline = config.plain(), baseline.plain()
    assert all(config[key] == baseline[key] for key in config.keys() - {"method", "beta", "prior"})


@pytest.mark.parametrize(
    "group", ["source", "target", "model", "method", "beta", "prior", "optimizer", "sampling", "logger"]
)
def test_every_option_of_a_group_composes_and_differs(group):
    configs = [repr(config_of(f"{group}={option}").plain() | {"name": None}) for option in options(group)]
    assert len(set(configs)) == len(configs) > 1


def test_parts_combine():
    config = config_of("experiment=dap_gta", "beta.value=0.05", "prior.aliases={pole:metal}")
    assert (config.beta.build()(0, None), config.prior.aliases) == (0.05, {"pole": "metal"})
    assert config_of("experiment=fda_gta", "prior=one_hot", "beta=cosine").prior.projection == "fixed"


def test_the_default_recipe_is_one_recipe():
    folders, *pairs = (config_of(f"experiment={name}").plain() for name in ("folders", "best_day", "best_carla"))
    for config in pairs:
        assert all(config[key] == folders[key] for key in folders.keys() - {"name", "source", "target"})
        assert config["source"]["size"] == config["target"]["size"] == "auto"


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=12))
def test_a_path_arrives_as_the_shell_gave_it(name):
    path = f"in/{name}".replace("${", "$")
    assert config_of(f"init={path}").init == config_of(Setting("init", path)).init == path


@pytest.mark.parametrize("path", ["2024", "007", "a=b/c, d (1)", "données/#1", "it's", "1e3", "50%"])
def test_awkward_paths(path):
    assert config_of(f"data_root={path}", "experiment=dacs_gta").source.images == f"{path}/gta5/images"


def test_maps_and_lists_as_people_type_them(monkeypatch):
    monkeypatch.setenv("UDA_SEG_DATA", "é ${x}")
    keys = "source.label_map={fond:0, fissure légère:[255,'#ff0000',#00ff00],ignore:128}", "source.images=[a b, 'c,d']"
    config = config_of("experiment=dacs_gta", *keys, "classes=[no,1]").plain()
    assert config["source"]["label_map"] == {"fond": 0, "fissure légère": [255, "#ff0000", "#00ff00"], "ignore": 128}
    assert (config["source"]["images"], config["classes"], config["data_root"]) == (
        ["a b", "c,d"],
        ["no", "1"],
        "é ${x}",
    )


BAD = {
    "batchsize=2": "Did you mean batch_size",
    "+nonsense=2": "Nothing reads the key nonsense",
    "trainer.max_step=2": "Did you mean max_steps",
    "model.backbone.nme=x": "Did you mean name",
    "experiment=dap_gtaa": "Did you mean dap_gta",
    "method=fad": "Did you mean fda",
    "beta.value=1.5": "from 0 to 1",
    "beta.start=0.1": "Nothing reads the key beta.start",
    "prior.path=x.bin": "no prior",
    "method.teacher.momentum=0.9": "no teacher",
    "augment.flip=no": "true or false",
    "overwrite=no": "true or false",
    "crop=[1,2,3]": "not a size",
    "batch_size=0": "at least 1",
    "trainer.accumulate_grad_batches=3": "batch_size=3",
    "trainer.precision=bf16-true": "bf16-mixed",
    "trainer.max_epochs=3": "max_steps",
    "trainer.devices=0": "trainer.devices",
    "source.images=nowhere": "nowhere does not exist",
    "model.pretrained=nowhere.pth": "nowhere.pth is not a file",
    "method=proda": "needs soft pseudo-labels",
    "target.labels=masks": "target.val_labels",
    "target.val_labels=null": "target.val_labels",
    "hydra.run.dir=out": "Nothing reads the key hydra",
    "trainer.strategy=fsdp": "trainer.strategy=ddp",
    "method.mask_patch=8": "method.masking",
    "method={masking:0.5,teacher:{threshold:0.5}}": "method.confidence.threshold",
    "source._target_=builtins.print": "has one class",
    "target.margins=[0.1,0,0,0]": "no effect",
    "seed=0,1": "train -m",
    "seed": "KEY=VALUE",
    "crop=[1,": "brackets",
    "model=[a]": "Error",
}


@pytest.mark.parametrize("override", BAD)
def test_bad_input_gets_an_error_that_names_the_fix_and_leaves_nothing(streets, tmp_path, capsys, override):
    assert command("train", *tiny(streets, "run", override)) == 1
    assert BAD[override] in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# @package _global_\nbatchsize: 3", "Did you mean batch_size"),
        ("# @package _global_\noptimizer: {lrr: 3}", "Did you mean lr"),
        ("batch_size: 3", "@package _global_"),
        ("# @package _global_\ncrop: [1", "cannot be composed"),
    ],
)
def test_mistakes_in_a_users_experiment_are_refused(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        uda_seg.fit("experiment=mine", config_dir=str(tmp_path))


@pytest.mark.parametrize("start", ["", "\ufeff", "---\n", "# Mine.\n"])
def test_a_users_file_is_read_as_people_save_it(tmp_path, monkeypatch, start):
    monkeypatch.setenv("HOME", "/home/someone")
    text = """# @package _global_
name: 2024
run_dir: ~/x
data_root: 007
augment:
classes: [no, on, 010, 1.10]
source:
  images: ${data_root}/rgb
  labels: masks
  exclude: [0001]
  label_map: {no: 0, on: [1, 2], 010: 3, 1.10: '#ff0000'}
optimizer: {lr: 1e-3}
overwrite: yes
"""
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_bytes((start + text).replace("\n", "\r\n").encode())
    config = training_config(Request(["experiment=mine"], str(tmp_path)))
    assert (config.name, config.run_dir, config.source.images) == ("2024", "/home/someone/x", "007/rgb")
    assert config.source.label_map == {"no": 0, "on": [1, 2], "010": 3, "1.10": "#ff0000"}
    assert (config.classes, config.source.exclude) == (["no", "on", "010", "1.10"], ["0001"])
    assert (config.optimizer.lr, config.overwrite, config.augment.flip) == (0.001, True, False)


def test_names_that_look_like_numbers_stay_text_in_a_shell():
    config = config_of("source.label_map={no:0, 010:1,1.10:[2,3],true:4}", "name=1e3", "source.exclude=[0001,1.10]")
    assert config.source.label_map == {"no": 0, "010": 1, "1.10": [2, 3], "true": 4}
    assert (config.name, config.source.exclude) == ("1e3", ["0001", "1.10"])


def test_keywords_give_the_config_that_strings_do():
    strings = (
        "experiment=dacs_gta",
        "source.images=[a,b]",
        "source.label_map={x:0,y:[1,2]}",
        "method.teacher.momentum=0.5",
    )
    keywords = {
        "experiment": "dacs_gta",
        "source": {"images": (Path("a"), "b"), "label_map": {"x": 0, "y": (1, 2)}},
        "method": {"teacher": {"momentum": 0.5}},
    }
    assert config_of(*(Setting(*each) for each in keywords.items())).plain() == config_of(*strings).plain()


def test_one_value_per_channel_is_explained(streets, capsys):
    assert command("train", *tiny(streets, "run", "batch_size=1", "crop=32")) == 1
    assert "Raise batch_size or crop" in capsys.readouterr().err


def test_the_import_and_every_help_need_no_torch():
    script = """
import contextlib, re, sys, uda_seg.__main__ as cli
for name in re.findall(r"^  (\\w+)  ", cli.__doc__, re.M):
    sys.argv = ["uda-seg", name, "--help"]
    with contextlib.suppress(SystemExit):
        cli.main()
assert not {"torch", "hydra", "numpy"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.count("usage: uda-seg") == len(re.findall(r"^  (\w+)  ", cli.__doc__, re.M)) > 10


def test_every_public_name_resolves():
    assert [getattr(uda_seg, name).__name__ for name in uda_seg.__all__] == uda_seg.__all__


def test_a_users_part_may_name_types_that_only_a_type_checker_imports():
    def part(power: float = 1, names: list[Absent] | None = None, scale: Absent = 2):  # noqa: F821
        return power, names, scale

    kinds = {name: key.annotation for name, key in keys_of(part).items()}
    assert kinds == {"power": float, "names": Any, "scale": Any}
