"""From a pipeline's file and the user's keys to the config of each stage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uda_seg.config.compose import compose, compose_known
from uda_seg.config.overrides import Override, Request, Setting, is_below, key_of
from uda_seg.config.schema import TrainConfig
from uda_seg.config.sections import keys_of
from uda_seg.config.training import config_of, idle_keys
from uda_seg.errors import UserError, require_choice, require_keys
from uda_seg.pipelines.stages import Stage

REQUIRED = "required"


@dataclass
class _OwnKeys:
    pipeline: Any = None  # the content of its file
    run_dir: str | Path | None = None  # by default runs/PIPELINE
    stage: str | None = None
    resume: bool = True  # a pipeline always does
    overwrite: bool = False


@dataclass
class PipelineConfig:
    root: Path
    stages: dict[str, Stage]
    configs: dict[str, TrainConfig]
    only: str | None
    overwrite: bool


def pipeline_config(request: Request) -> PipelineConfig:
    composition = compose_known(_OwnKeys, request.only(*keys_of(_OwnKeys)), "pipeline")
    own, name = _OwnKeys(**composition.completed()), composition.choices["pipeline"]
    if name is None:
        raise UserError("pipeline is not set. Pass pipeline=NAME, and see --help for examples.")
    if not own.resume:
        raise UserError("resume=false has no effect, as a pipeline always resumes. Choose another run_dir.")
    in_file = compose(_OwnKeys, replace(request, overrides=[f"pipeline={name}"]), "pipeline").tree["pipeline"]
    require_keys("pipeline", own.pipeline, in_file)
    root = Path(own.run_dir or Path("runs", name))
    stages = _stages(own.pipeline["stages"], root)
    if own.stage:
        require_choice("stage", own.stage, stages)

    shared, configs = request.without(*keys_of(_OwnKeys)), {}
    asked, acting = set[str](), set[str]()
    for stage in stages.values():
        configs[stage.name], given, acts = _stage_config(stage, own.pipeline["experiment"], shared, root)
        asked |= given
        acting |= acts if stage.do == "train" else set()
    for key in sorted(asked):
        if not any(is_below(each, key) for each in acting):
            raise UserError(f"No stage reads {key}: each one sets it itself, or has no use for it. Leave it out.")
    return PipelineConfig(root, stages, configs, own.stage, own.overwrite)


def _stages(nodes: list[Mapping[str, Any]], root: Path) -> dict[str, Stage]:
    stages: dict[str, Stage] = {}
    for node in nodes:
        require_keys("pipeline.stages", node, Stage)
        stage = Stage(**node, folder=root / node["name"])
        for earlier in stage.inputs:
            require_choice(f"an input of {stage.name}", earlier, stages)
        stages[stage.name] = stage
    return stages


def _stage_config(stage: Stage, experiment: str, shared: Request, root: Path) -> tuple[TrainConfig, set[str], set[str]]:
    """The config, the keys that the user gave, and those of them that act on it."""
    own: list[Override] = [*stage.overrides, *(Setting(key, root / name) for key, name in stage.uses.items())]
    own += [Setting("run_dir", stage.folder), "resume=true", *_initial_weights(stage, shared)]
    own_keys = set(map(key_of, own))
    composition = compose(TrainConfig, shared.after(f"experiment={experiment}").plus(*own), "train")
    for key in own_keys & composition.unknown.keys():
        raise composition.unknown[key]
    config = config_of(composition)
    if config.logger.mode and not config.logger.group:
        config = replace(config, logger=replace(config.logger, group=root.resolve().name))

    keys = [key_of(each) for each in shared.overrides]
    given = {key for key in composition.given | composition.unknown.keys() if is_below(key, *keys)}
    given -= own_keys - set(keys)
    idle = {name for name, _ in idle_keys(config)}
    return config, given, given - own_keys - idle - composition.unknown.keys()


def _initial_weights(stage: Stage, shared: Request) -> list[Override]:
    if stage.pretrained == REQUIRED and shared.value_of("model.pretrained") not in ("false", False):
        raise UserError("This pipeline needs pipeline.self_supervised. See `uda-seg pipeline --help`.")
    return [] if stage.pretrained in (None, REQUIRED) else [Setting("model.pretrained", stage.pretrained)]
