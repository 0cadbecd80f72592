"""From a pipeline's file and the user's keys to the config of each stage."""

from dataclasses import dataclass, replace
from pathlib import Path

from uda_seg.config.compose import Config, compose, required
from uda_seg.config.overrides import Request, assignment, key_of
from uda_seg.config.settings import training_config
from uda_seg.errors import UnreadKey, UserError, require_choice, require_keys
from uda_seg.pipelines.stages import Stage

OWN_KEYS = ("pipeline", "stage", "run_dir", "overwrite", "resume")
REQUIRED = "required"


@dataclass
class PipelineConfig:
    root: Path
    stages: dict[str, Stage]
    configs: dict[str, Config]
    only: str | None
    overwrite: bool


def pipeline_config(request: Request) -> PipelineConfig:
    own = compose("pipeline", request.only(*OWN_KEYS))
    name, section = required(own["choices"], "pipeline"), own["pipeline"]
    require_keys("pipeline", section, compose("pipeline", replace(request, overrides=[f"pipeline={name}"]))["pipeline"])
    root = Path(own["run_dir"] or Path("runs", name))
    stages = _stages(section["stages"], root)
    if own["stage"]:
        require_choice("stage", own["stage"], stages)

    shared, configs, read = request.without(*OWN_KEYS), {}, set[str]()
    for stage in stages.values():
        configs[stage.name], taken = _stage_config(stage, section["experiment"], shared)
        read.update(taken.overrides if stage.do == "train" else ())
        if logger := configs[stage.name]["logger"]:
            logger["group"] = logger["group"] or root.resolve().name
    if unread := [override for override in shared.overrides if override not in read]:
        raise UserError(f"No stage reads {unread[0]}: each one sets it itself, or has no such key. Leave it out.")
    return PipelineConfig(root, stages, configs, own["stage"], own["overwrite"])


def _stages(nodes: list[Config], root: Path) -> dict[str, Stage]:
    stages: dict[str, Stage] = {}
    for node in nodes:
        require_keys("pipeline.stages", node, Stage)
        stage = Stage(**node, folder=root / node["name"])
        for earlier in stage.inputs:
            require_choice(f"an input of {stage.name}", earlier, stages)
        stages[stage.name] = stage
    return stages


def _stage_config(stage: Stage, experiment: str, shared: Request) -> tuple[Config, Request]:
    """Also gives the user's keys that reached the stage: all but those that it sets itself, or lacks."""
    own = [*stage.overrides, *(assignment(key, stage.folder.with_name(name)) for key, name in stage.uses.items())]
    own += [assignment("run_dir", stage.folder), "resume=true", *_initial_weights(stage, shared)]
    shared = replace(shared, overrides=[each for each in shared.overrides if key_of(each) not in map(key_of, own)])
    while True:
        try:
            overrides = [f"experiment={experiment}", *shared.overrides, *own]
            return training_config(replace(shared, overrides=overrides)), shared
        except UnreadKey as error:
            if not shared.only(error.key).overrides:
                raise
            shared = shared.without(error.key)


def _initial_weights(stage: Stage, shared: Request) -> list[str]:
    if stage.pretrained == REQUIRED and shared.value_of("model.pretrained") != "false":
        raise UserError("This pipeline needs pipeline.self_supervised. See `uda-seg pipeline --help`.")
    if stage.pretrained in (None, REQUIRED):
        return []
    if isinstance(stage.pretrained, bool):
        return [f"model.pretrained={stage.pretrained}".lower()]
    return [assignment("model.pretrained", stage.pretrained)]
