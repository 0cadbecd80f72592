"""Composing a config from `conf/` and the user's overrides, as plain dicts."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from uda_seg.config.overrides import Request, assignment, key_of, protect, restore
from uda_seg.errors import UserError, require_keys, suggest

Config = dict[str, Any]
MAPS = (
    "label_map",
    "aliases",
    "multipliers",
)  # an override replaces these, where Hydra would merge into them


def compose(name: str, request: Request) -> Config:
    """The config `conf/NAME.yaml` with the overrides. `choices` holds the option that each group took."""
    with hydra_session():
        known = yaml.safe_load((files("uda_seg") / "conf" / f"{name}.yaml").read_bytes())
        groups = [key for entry in known.pop("defaults", []) if isinstance(entry, dict) for key in entry]
        require_keys(
            "",
            {re.split("[./@]", key_of(each))[0] for each in request.overrides},
            [*known, *groups],
        )
        overrides = hydra_overrides(request)
        if "data_root" in known and request.value_of("data_root") is None and os.environ.get("UDA_SEG_DATA"):
            overrides.append(assignment("data_root", os.environ["UDA_SEG_DATA"]))
        composed = hydra.compose(name, overrides, return_hydra_config=True)
        choices = {group: composed.hydra.runtime.choices.get(group) for group in groups}
        config = restore(
            OmegaConf.to_container(
                OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]),
                resolve=True,
            )
        )
    require_keys("", config, [*known, *groups])
    for key in [key for key, default in known.items() if type(default) is bool and key != "tile"]:
        if type(config[key]) is not bool:
            raise UserError(f"{key}={config[key]} must be true or false.")
    for group in {"experiment", "pipeline"} - {name} & config.keys():
        raise UserError(
            f"The file of {group}={choices[group]} changes nothing. Make its very first line `# @package _global_`."
        )
    return dict(config, choices=choices) if groups else dict(config)


def hydra_overrides(request: Request, sweeping: bool = False) -> list[str]:
    """Keys inside a section need no `+`: whether something reads them is checked when the section is built."""
    overrides = []
    for override in (protect(each, sweeping) for each in request.overrides):
        if "=" not in override and not override.startswith("~"):
            raise UserError(f"'{restore(override)}' is not KEY=VALUE. Quote values that hold spaces, and see --help.")
        key = key_of(override)
        if "." in key and override.startswith(key) and not key.startswith("hydra"):
            override = f"++{override}"
        overrides += [f"++{key}=null", override] if key.endswith(MAPS) and not sweeping else [override]
    if request.config_dir:
        if not Path(request.config_dir).is_dir():
            raise UserError(f"--config-dir {request.config_dir} is not a folder. Correct the path.")
        folder = str(Path(request.config_dir).resolve()).replace("'", r"\'")
        overrides.append(f"hydra.searchpath=['file://{folder}']")
    return overrides


@contextmanager
def hydra_session() -> Iterator[Any]:
    """Hydra over the package's configs, with its errors as UserErrors."""
    if not (files("uda_seg") / "conf").is_dir():
        raise UserError("src/uda_seg/conf must be a link to conf/. Clone again with `git clone -c core.symlinks=true`.")
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("uda_seg.conf", job_name="uda_seg", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        raise UserError(f"{group}={restore(option)} is not known. {suggest(option, error.options or [])}") from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read '{restore(error.override)}'. Check its brackets, and quote text: key=\"'a, b'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(restore(f"The config cannot be composed: {error} {error.__cause__ or ''}".strip())) from error
    finally:
        GlobalHydra.instance().hydra = outer


def required(config: Config, key: str) -> Any:
    if config[key] in (None, "", []):
        raise UserError(f"{key} is not set. Pass {key}=..., and see --help for examples.")
    return config[key]
