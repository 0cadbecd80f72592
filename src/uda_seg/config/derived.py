"""The config of a run that builds on another, as fine-tuning and distillation do."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uda_seg.config.overrides import Override, Request, Setting
from uda_seg.config.recorded import RecordedDomains
from uda_seg.config.schema import TrainConfig
from uda_seg.config.sections import keys_of
from uda_seg.config.training import training_config
from uda_seg.errors import UserError
from uda_seg.keys import FREE
from uda_seg.store import checkpoint
from uda_seg.store.run_folder import RunFolder


class Parent:
    """A finished run's settings, which a new run takes unless its workflow or its user sets them."""

    def __init__(self, path: str | Path, request: Request) -> None:
        content = checkpoint.read(path)
        if "config" not in content:
            raise UserError(
                f"{path} does not record its data, as no run of `uda-seg train` made it. Give a run's folder."
            )
        if request.value_of("experiment"):
            raise UserError(f"experiment has no effect, as the settings come from {path}. Set single keys instead.")
        self.request, self.framing = request, checkpoint.framing_of(content)
        self.classes: list[str] = content[checkpoint.KEY]["model"]["classes"]
        self.config = TrainConfig.of(content["config"])

        if self.config.sampling and not hasattr(self.config.sampling.target, "place"):  # so it calls nothing else
            raise UserError(f"{path} names a sampling that is none. Give a checkpoint that `uda-seg train` made.")

        data_root = training_config(request.only("data_root")).data_root
        domains = RecordedDomains(content["config"], request.only("data_root"), data_root)
        # Where and how the old run was executed says nothing about the new one.
        settings = {
            name: value for name, value in self.config.plain().items() if FREE not in keys_of(TrainConfig)[name].marks
        }
        settings |= {role: domains.section(role) for role in ("source", "target", "labelled") if settings[role]}
        trainer = {"gradient_clip_val": self.config.trainer.gradient_clip_val}
        self.settings: dict[str, Any] = settings | {"trainer": trainer, "data_root": domains.root}

    def child(self, recipe: Sequence[Override], *inputs: Override) -> TrainConfig:
        """A workflow's `recipe` and `inputs` replace the parent's settings, and the user's keys replace all.

        A run that resumes keeps the recipe that it began with, so that a release may change it.
        """
        fresh = Setting("classes", self.classes), Setting("init", None), Setting("pseudo_labels", None), "guard=0"
        config = training_config(self.request, self.settings, [*fresh, *recipe, *inputs])
        if config.resume and config.run_dir and (last := RunFolder(config.run_dir).last).exists():
            begun = Parent(last, self.request)
            steps = Setting("trainer.max_steps", begun.config.trainer.max_steps)
            config = training_config(self.request, begun.settings, [*fresh, steps, *inputs])
        return replace(config, method_name=None)
