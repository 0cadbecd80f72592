"""Distillation for deployment: the teacher labels the target once, and an ordinary run trains the student."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from uda_seg import distributed
from uda_seg.config.derived import Parent
from uda_seg.config.overrides import Override, Request, Setting
from uda_seg.config.schema import TrainConfig
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.fingerprint import content_of, fingerprint
from uda_seg.data.listing import counted
from uda_seg.data.pseudo_labels import MANIFEST
from uda_seg.data.scored import as_batch
from uda_seg.files import digest, write_json
from uda_seg.inference.export import export_cost
from uda_seg.inference.labelling import predicted_labels
from uda_seg.inference.predictor import Predictor, load
from uda_seg.inference.scoring import ConfusionMatrix, score, summarise
from uda_seg.pipelines.needs import check_needs
from uda_seg.reporting.results import Result
from uda_seg.reporting.tables import table
from uda_seg.store import checkpoint
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.building import build_data
from uda_seg.training.heartbeat import heartbeat
from uda_seg.training.launch import launch
from uda_seg.training.outcome import say
from uda_seg.training.preflight import require_inputs_elsewhere
from uda_seg.training.run import named_run, train
from uda_seg.training.sizing import resolve_auto

RECIPE = (
    "method=student",
    "model=mobilenet",
    "optimizer=adamw",
    "optimizer={lr:6e-4,head_scale:20,warmup:50}",
    "sampling=balanced",
    "batch_size=4",
    "augment={source_scale:[0.6,1.4],target_scale:[0.7,1.4],flip:true}",
    "trainer.max_steps=2000",
    "target.hold_back=0.1",
)
MOST_SIDE, CROP, MOST_TIMED_SIDE = 336, 160, 4096
COLUMNS = {"agreement": "agreement (mIoU)", "miou": "mIoU", "milliseconds": "ms in ONNX Runtime", "megabytes": "MB"}


def distil(teacher: str | Path, request: Request) -> Result:
    parent = Parent(teacher, request)
    parent.settings["test"] = {}  # the student is applied as it was trained
    config = parent.child([*RECIPE, *_sizes(parent)], "name=distill")
    device = launch(config.trainer)
    with heartbeat():
        config = resolve_auto(named_run(config), device)
        folder = RunFolder(str(config.run_dir))
        distributed.on_rank_zero(lambda: _require_free(folder, config, teacher))
        check_needs([config])
        data = build_data(config)
        labels = _teacher_labels(teacher, data, folder, device, config.trainer.precision)
    metrics = train(replace(config, pseudo_labels=str(labels)))

    predictor = load(teacher, device)
    scores = {
        "teacher": score(predictor, data.validation, data.source.means)["miou"],
        "student": metrics["miou"],
    }
    rows = distributed.on_rank_zero(lambda: _compare(teacher, predictor, folder.last, data, scores))
    distributed.on_rank_zero(lambda: write_json(folder.metrics, metrics | {"distillation": rows}))
    text = table([(name, *map(row.get, COLUMNS)) for name, row in rows.items()], ["", *COLUMNS.values()])
    height, width = rows["student"]["shape"]
    text += f"\n\nLatency is for {width}×{height} on {counted(torch.get_num_threads(), 'thread')}."
    if unseen := len(data.held_back_target):
        text += f" Agreement is on {counted(unseen, 'target image')} that the student has not seen."
    say(f"\n{text}")
    return Result(metrics | {"distillation": rows}, text)


def _sizes(parent: Parent) -> list[Override]:
    """The teacher's working sizes, shrunk together if the target's is large."""
    size = parent.config.target.size
    side = size if isinstance(size, int) else min(size or [MOST_SIDE])
    factor, crop = min(1, MOST_SIDE / side), parent.config.crop
    sizes: list[Override] = [
        Setting("crop", [min(CROP, int(each)) for each in ([crop] * 2 if isinstance(crop, int) else crop)])
    ]
    for role in ("source", "target", "labelled"):
        if (part := getattr(parent.config, role)) and part.size:
            scaled = (
                round(factor * part.size)
                if isinstance(part.size, int)
                else [round(factor * each) for each in part.size]
            )
            sizes.append(Setting(f"{role}.size", scaled))
    return sizes


def _require_free(folder: RunFolder, config: TrainConfig, teacher: str | Path) -> None:
    require_inputs_elsewhere([("checkpoint", checkpoint.locate(teacher))], folder)
    folder.require_free(config.resume, config.overwrite)


def _teacher_labels(
    teacher: str | Path, data: AdaptationDataModule, folder: RunFolder, device: torch.device, precision: str | int
) -> Path:
    """Their folder is named by what they were made from, so that a resumed run finds them, and no stale ones."""

    def name() -> str:
        weights = content_of(str(checkpoint.locate(teacher)), whole=True)
        return digest(weights, data.target.size, data.classes, fingerprint(data.target_pool.groups))[:12]

    labels = folder.path / "teacher_labels" / distributed.on_rank_zero(name)
    if not distributed.on_rank_zero((labels / MANIFEST).exists):
        say(f"The teacher labels {len(data.target_pool.samples)} target images.")
        predicted_labels(load(teacher, device, precision), data.target_pool, labels)
    return labels


def _compare(
    teacher: str | Path, predictor: Predictor, student: Path, data: AdaptationDataModule, scores: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    [native] = data.target.native_sizes(data.target_pool.samples, 1)
    shape = [min(max(side, 16), MOST_TIMED_SIDE) for side in native]
    rows: dict[str, dict[str, Any]] = {}
    for name, path in {"teacher": teacher, "student": student}.items():
        seconds, megabytes = export_cost(load(path, "cpu"), shape)
        rows[name] = {"miou": scores[name], "shape": shape, "milliseconds": 1000 * seconds, "megabytes": megabytes}
    rows["student"]["agreement"] = _agreement(predictor, load(student, predictor.device), data)
    return rows


def _agreement(teacher: Predictor, student: Predictor, data: AdaptationDataModule) -> float | None:
    """The student's mIoU against the teacher's masks."""
    confusion = ConfusionMatrix(len(student.classes)).to(student.device)
    for sample in data.held_back_target:
        images = as_batch(data.target.read_native(sample))
        confusion.update(student.segment(images).labels, teacher.segment(images).labels)
    miou: float | None = summarise(confusion.counts, student.classes)["miou"]
    return miou
