"""Running a list of stages, each once."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from uda_seg import ranks
from uda_seg.data.domain import Domain
from uda_seg.errors import UnreadKey, UserError, require_choice, require_keys
from uda_seg.files import digest, write_json
from uda_seg.reporting.tables import table
from uda_seg.runs.compose import Config, compose, required
from uda_seg.runs.launch import launch
from uda_seg.runs.needs import check_needs
from uda_seg.runs.outcome import say
from uda_seg.runs.overrides import Request, assignment, key_of
from uda_seg.runs.settings import complete, training_config
from uda_seg.runs.sizing import settle
from uda_seg.runs.stages import Stage
from uda_seg.store.recipe import recipe, require_same
from uda_seg.store.run_folder import RunFolder

OWN_KEYS = ("pipeline", "stage", "run_dir", "overwrite", "resume")


class Pipeline:
    """A finished stage is skipped, a broken one resumed, and one whose settings or inputs have changed refused."""

    def __init__(self, request: Request) -> None:
        own = compose("pipeline", request.only(*OWN_KEYS))
        name, section = required(own["choices"], "pipeline"), own["pipeline"]
        plain = compose("pipeline", replace(request, overrides=[f"pipeline={name}"]))["pipeline"]
        require_keys("pipeline", section, plain)
        for key in [key for key, value in section.items() if value == "required"]:
            raise UserError(f"This pipeline needs pipeline.{key}. See `uda-seg pipeline --help`.")
        self.root, self.only, self.overwrite = (
            Path(own["run_dir"] or Path("runs", name)),
            own["stage"],
            own["overwrite"],
        )
        self.stages: dict[str, Stage] = {}
        for node in section["stages"]:
            require_keys("pipeline.stages", node, Stage)
            stage = Stage(**node, folder=self.root / node["name"])
            for earlier in stage.inputs:
                require_choice(f"an input of {stage.name}", earlier, self.stages)
            self.stages[stage.name] = stage
        if self.only:
            require_choice("stage", self.only, self.stages)
        shared, read = request.without(*OWN_KEYS), set[str]()
        self.configs = {
            name: self._config(stage, section["experiment"], shared, read) for name, stage in self.stages.items()
        }
        for override in set(shared.overrides) - read:
            raise UserError(f"No stage reads {override}: each one sets it itself, or has no such key. Leave it out.")

    def _config(self, stage: Stage, experiment: str, shared: Request, read: set[str]) -> Config:
        """The user's keys reach the stage unless it sets them itself, or has no such key."""
        own = [*stage.overrides, *(assignment(key, self.root / name) for key, name in stage.uses.items())]
        own += [assignment("run_dir", stage.folder), "resume=true"]
        if stage.pretrained is not None:
            own.append(
                f"model.pretrained={stage.pretrained}".lower()
                if isinstance(stage.pretrained, bool)
                else assignment("model.pretrained", stage.pretrained)
            )
        shared = replace(shared, overrides=[each for each in shared.overrides if key_of(each) not in map(key_of, own)])
        while True:
            try:
                config = training_config(
                    replace(shared, overrides=[f"experiment={experiment}", *shared.overrides, *own])
                )
            except UnreadKey as error:
                if not shared.only(error.key).overrides:
                    raise
                shared = shared.without(error.key)
            else:
                read.update(shared.overrides if stage.do == "train" else ())
                if config["logger"]:
                    config["logger"]["group"] = config["logger"]["group"] or self.root.resolve().name
                return config

    def run(self) -> None:
        device = launch(next(iter(self.configs.values()))["trainer"])
        for config in self.configs.values():
            settle(config, device)
        files = cache(_files)
        self.data = {
            name: digest([files(json.dumps(config[role]), role) for role in ("source", "target")])
            for name, config in self.configs.items()
        }
        waiting = ranks.on_first(self._plan)
        check_needs([self.configs[name] for name in waiting])
        for name in waiting:
            say(f"\n== Stage {name} ==")
            self._run_stage(self.stages[name], device)
        ranks.on_first(lambda: self._conclude(waiting))

    def _work(self, stage: Stage) -> Config:
        """What decides a stage's output, besides its config and the data."""
        inputs = {f"the output of {name}": self.stages[name].output_digest() for name in stage.inputs}
        return {"do": stage.do, "options": dict(stage.options)} | inputs

    def _plan(self) -> list[str]:
        """The stages to run. All that `stage=` builds on must be finished and unchanged."""
        wanted = {self.only} if self.only else set(self.stages)
        for name in reversed(self.stages):
            wanted |= set(self.stages[name].inputs) if name in wanted else set()
        waiting: list[str] = []
        for name in filter(wanted.__contains__, self.stages):
            stale = set(self.stages[name].inputs) & set(waiting)
            if not self._is_finished(self.stages[name], may_redo=self.overwrite and self.only in (None, name)) or stale:
                waiting.append(name)
        if self.only and (earlier := [name for name in waiting if name != self.only]):
            raise UserError(f"The stage {self.only} needs {', '.join(earlier)} to finish first.")
        return waiting

    def _is_finished(self, stage: Stage, may_redo: bool) -> bool:
        record = stage.read_record()
        try:
            if record is None:
                RunFolder(stage.folder).require_free(resume=False, overwrite=False)
                return False
            fix = "Pass its settings again, choose another run_dir, or pass overwrite=true to redo what has changed."
            before = recipe(complete(record["config"])) | record["work"]
            require_same(before, recipe(self.configs[stage.name]) | self._work(stage), f"The stage {stage.name}", fix)
            if record["output"] and (record["data"], record["output"]) != (
                self.data[stage.name],
                stage.output_digest(),
            ):
                raise UserError(f"The data or the output of the stage {stage.name} has changed since it ran. {fix}")
        except UserError:
            if not may_redo:
                raise
            self.configs[stage.name] |= {"resume": False, "overwrite": True}
            return False
        return record["output"] is not None

    def _run_stage(self, stage: Stage, device: torch.device) -> None:
        config = self.configs[stage.name]

        def begin() -> Config:
            stack.enter_context(RunFolder(stage.folder).locked(".stage.lock"))
            self._is_finished(stage, self.overwrite)  # again, as the stages before it may just have changed
            if config["overwrite"]:
                RunFolder(stage.folder).clear()
            stage.write_record(config, work := self._work(stage), self.data[stage.name])
            return work

        with ExitStack() as stack:
            work = ranks.on_first(begin)
            stage.run(config, device)
            ranks.on_first(lambda: stage.write_record(config, work, self.data[stage.name], stage.output_digest()))

    def _conclude(self, ran: list[str]) -> None:
        rows, scores = [], {}
        for name, stage in self.stages.items():
            finished = bool((stage.read_record() or {}).get("output"))
            scores[name] = RunFolder(stage.folder).read_metrics() if finished else {}
            rows.append(
                (
                    name,
                    stage.do,
                    "ran" if name in ran else "kept" if finished else "waiting",
                    scores[name].get("miou"),
                )
            )
        print(f"\n{table(rows, ['stage', 'kind', 'state', 'mIoU'])}\n\nThe stages are in {self.root}")
        if last := scores[name]:
            write_json(
                self.root / "metrics.json",
                last | {"stages": {name: each.get("miou") for name, each in scores.items() if each}},
            )


def _files(section: str, role: str) -> list[str]:
    """The names and sizes of a domain's training files, excluded ones too, so that excluding one changes nothing."""
    domain = Domain(**json.loads(section) | {"exclude": None})
    listings = domain.list_labelled() if role == "source" else domain.list_unlabelled()
    return [listing.fingerprint for listing in listings]
