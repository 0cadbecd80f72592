"""Running a list of stages, each once."""

import json
from contextlib import ExitStack
from functools import cache

import torch

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.config.settings import complete
from uda_seg.data.domain import Domain
from uda_seg.errors import UserError
from uda_seg.files import digest, write_json
from uda_seg.pipelines.configs import PipelineConfig
from uda_seg.pipelines.needs import check_needs
from uda_seg.pipelines.stages import Stage
from uda_seg.reporting.tables import table
from uda_seg.store.recipe import recipe, require_same
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.launch import launch
from uda_seg.training.outcome import say
from uda_seg.training.sizing import settle


class Pipeline:
    """A finished stage is skipped, a broken one resumed, and one whose settings or inputs have changed refused."""

    def __init__(self, config: PipelineConfig) -> None:
        self.root, self.stages, self.configs = config.root, config.stages, config.configs
        self.only, self.overwrite = config.only, config.overwrite

    def run(self) -> None:
        device = launch(next(iter(self.configs.values()))["trainer"])
        for config in self.configs.values():
            settle(config, device)
        files = cache(_files)
        self.data = {
            name: digest([files(json.dumps(config[role]), role) for role in ("source", "target")])
            for name, config in self.configs.items()
        }
        waiting = distributed.on_rank_zero(self._plan)
        check_needs([self.configs[name] for name in waiting])
        for name in waiting:
            say(f"\n== Stage {name} ==")
            self._run_stage(self.stages[name], device)
        distributed.on_rank_zero(lambda: self._conclude(waiting))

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
            work = distributed.on_rank_zero(begin)
            stage.run(config, device)
            distributed.on_rank_zero(
                lambda: stage.write_record(config, work, self.data[stage.name], stage.output_digest())
            )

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
    return [listing.fingerprint for listing in domain.list_training(role)]
