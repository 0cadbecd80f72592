"""Running a list of stages, each once."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uda_seg import distributed
from uda_seg.config.recipe import require_same
from uda_seg.config.schema import TrainConfig
from uda_seg.errors import UserError
from uda_seg.files import digest, read_json, write_json
from uda_seg.pipelines.configs import PipelineConfig
from uda_seg.pipelines.needs import DATA_KEYS, check_needs, signature
from uda_seg.pipelines.stages import Stage
from uda_seg.reporting.results import Result
from uda_seg.reporting.tables import table
from uda_seg.store import checkpoint
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.building import build_data
from uda_seg.training.heartbeat import heartbeat
from uda_seg.training.launch import launch
from uda_seg.training.outcome import say
from uda_seg.training.provenance import Provenance, data_fingerprints, input_digests, newly_excluded
from uda_seg.training.resuming import as_it_began, recorded_data, require_same_data
from uda_seg.training.sizing import resolve_auto

FIX = "Pass its settings and data again, choose another run_dir, or pass overwrite=true to redo what has changed."


class Pipeline:
    """A finished stage is skipped, a broken one resumed, and one whose settings or inputs have changed refused."""

    def __init__(self, config: PipelineConfig) -> None:
        self.root, self.stages, self.asked = config.root, config.stages, config.configs
        self.only, self.overwrite = config.only, config.overwrite
        self.fingerprints: dict[str, Provenance] = {}

    def run(self) -> Result:
        self.device = launch(next(iter(self.asked.values())).trainer)
        with heartbeat():
            waiting = distributed.on_rank_zero(self._plan)
            check_needs([resolve_auto(self.asked[name], self.device) for name in waiting])
            for name in waiting:
                say(f"\n== Stage {name} ==")
                self._run_stage(self.stages[name])
            return distributed.on_rank_zero(lambda: self._conclude(waiting))

    def _plan(self) -> list[str]:
        """The stages to run. All that `stage=` builds on must be finished and unchanged."""
        _require_own_folder(self.root)
        wanted = {self.only} if self.only else set(self.stages)
        for name in reversed(self.stages):
            wanted |= set(self.stages[name].inputs) if name in wanted else set()
        states: dict[str, str] = {}
        for name in filter(wanted.__contains__, self.stages):
            state, _ = self._state(self.stages[name], may_redo=self.overwrite and self.only in (None, name))
            is_stale = any(states[each] == "unfinished" for each in self.stages[name].inputs)
            states[name] = "unfinished" if is_stale else state
        if self.only and (earlier := [name for name in states if name != self.only and states[name] == "unfinished"]):
            raise UserError(f"The stage {self.only} needs {', '.join(earlier)} to finish first.")
        return [name for name, state in states.items() if state != "finished"]

    def _state(self, stage: Stage, may_redo: bool) -> tuple[str, TrainConfig]:
        """Whether it is `finished`, `unfinished`, or `unscored` on this validation set; and the config to run it by."""
        asked, record = self.asked[stage.name], stage.read_record()
        try:
            if record is None:
                stage.require_free()
                return "unfinished", resolve_auto(asked, self.device)
            what = f"The stage {stage.name}"
            require_same(record["work"], self._work(stage), what, FIX)
            config = resolve_auto(as_it_began(asked, record["config"], what, FIX), self.device)
            before, now = _recorded_data(stage, record), self._provenance(config)
            if before:
                require_same_data(before, now, config, what, FIX)
            if not record["output"]:
                return "unfinished", config
            if record["output"] != stage.output_digest() or _has_changed_in_format_1(record, config):
                raise UserError(f"The data or the output of the stage {stage.name} has changed since it ran. {FIX}")
            if before and (sound := newly_excluded(before, now, config)):
                raise UserError(f"{what} used {sound[0]}, which can be read and is now excluded. {FIX}")
        except UserError:
            if not may_redo:
                raise
            return "unfinished", resolve_auto(replace(asked, resume=False, overwrite=True), self.device)
        is_scored = stage.do in ("train", "evaluate")
        return "unscored" if is_scored and before and before["validation"] != now["validation"] else "finished", config

    def _work(self, stage: Stage) -> dict[str, Any]:
        """What decides a stage's output, besides its config and the data."""
        inputs = {f"the output of {name}": self.stages[name].output_digest() for name in stage.inputs}
        return {"do": stage.do, "options": dict(stage.options)} | inputs

    def _provenance(self, config: TrainConfig) -> Provenance:
        if (key := signature(config, *DATA_KEYS)) not in self.fingerprints:
            self.fingerprints[key] = data_fingerprints(build_data(replace(config, pseudo_labels=None)), True)
        return self.fingerprints[key] | {"inputs": input_digests(config)}

    def _run_stage(self, stage: Stage) -> None:
        def begin() -> dict[str, Any]:
            stack.enter_context(RunFolder(stage.folder).locked(".stage.lock"))
            _, config = self._state(stage, self.overwrite)  # again, as the stages before it may just have changed
            stack.enter_context(stage.replacing(config))
            stage.write_record(config, self._work(stage))
            return config.plain()

        def finish() -> None:
            stage.write_record(config, self._work(stage), self._provenance(config), stage.output_digest())

        with ExitStack() as stack:
            config = replace(
                TrainConfig.of(distributed.on_rank_zero(begin)), method_name=self.asked[stage.name].method_name
            )
            stage.run(config, self.device)
            distributed.on_rank_zero(finish)

    def _conclude(self, ran: list[str]) -> Result:
        rows, scores = {}, {}
        for name, stage in self.stages.items():
            finished = bool((stage.read_record() or {}).get("output"))
            scores[name] = RunFolder(stage.folder).read_metrics() if finished else {}
            state = "ran" if name in ran else "kept" if finished else "waiting"
            rows[name] = {"kind": stage.do, "state": state, "miou": scores[name].get("miou")}
        text = table([(name, *row.values()) for name, row in rows.items()], ["stage", "kind", "state", "mIoU"])
        print(f"\n{text}\n\nThe stages are in {self.root}")
        if last := scores[name]:
            of_stages = {name: each.get("miou") for name, each in scores.items() if each}
            write_json(RunFolder(self.root).metrics, last | {"stages": of_stages})
        return Result(rows, text)


def _require_own_folder(root: Path) -> None:
    folder = RunFolder(root)
    if folder.holds_run:
        raise UserError(f"{root} holds a run, and a pipeline needs a folder of its own. Choose another run_dir.")
    if folder.metrics.exists() and not (isinstance(found := read_json(folder.metrics), dict) and "stages" in found):
        raise UserError(f"{folder.metrics} exists and is not a pipeline's. Move it, or choose another run_dir.")


def _recorded_data(stage: Stage, record: Mapping[str, Any]) -> Provenance | None:
    last = RunFolder(stage.folder).last
    if not record["output"]:
        return recorded_data(checkpoint.read(last)) if last.exists() else None
    if isinstance(record["data"], dict):
        return record["data"]
    return recorded_data({"config": record["config"]})


def _has_changed_in_format_1(record: Mapping[str, Any], config: TrainConfig) -> bool:
    """Its record is one digest of the names and sizes of the training files, excluded ones too."""
    if not isinstance(record["data"], str):
        return False
    with suppress(UserError):
        domains = {role: getattr(config, role).build(exclude=None) for role in ("source", "target")}
        listings = [[listing.fingerprint for listing in domain.list_training(role)] for role, domain in domains.items()]
        return digest(listings) != record["data"]
    return True
