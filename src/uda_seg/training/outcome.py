"""What a run says about itself, at its start and at its end."""

from contextlib import suppress
from functools import partial

import torch
from PIL import Image

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UserError
from uda_seg.files import write_json
from uda_seg.inference.predictor import load
from uda_seg.inference.scoring import Metrics, flattened, score
from uda_seg.methods.base import Method
from uda_seg.ops.fourier import window_radii
from uda_seg.ops.schedules import Constant
from uda_seg.reporting.loggers import History, Wandb
from uda_seg.reporting.results import Result
from uda_seg.reporting.sheets import prediction_sheet, save
from uda_seg.reporting.tables import score_table, table
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.target_monitor import TargetMonitor


def describe(metrics: Metrics, folder: RunFolder) -> str:
    parts = []
    if "source" in metrics:
        parts.append(score_table(metrics["source"], "IoU on the held-back source"))
    if metrics["iou"]:
        parts.append(score_table(metrics, "IoU on the target"))
    titles = {"predicted_share_before": "% of the target before adapting", "predicted_share": "% as predicted now"}
    if columns := {title: metrics[key] for key, title in titles.items() if key in metrics}:
        rows = [(name, *(100 * shares[name] for shares in columns.values())) for name in metrics["predicted_share"]]
        parts.append(table(rows, ["class", *columns], 2))
    if not metrics["iou"]:
        parts.append(
            f"The target has no labels, so it has no score. Look at {folder.pictures}, and see `uda-seg suggest`."
        )
    return "\n\n".join([*parts, *(f"ALARM. {alarm}" for alarm in metrics["alarms"]), f"The model is {folder.last}"])


def say(text: str) -> None:
    if distributed.rank() == 0:
        print(text, flush=True)


def summary(config: TrainConfig, data: AdaptationDataModule, method: Method, start: int | None, hardware: str) -> str:
    excluded = sum(listing.excluded for listing in data.source_listings)
    source = f"{len(data.source_pool.samples)} images of {data.source.name}, {excluded} left out as bad or excluded"
    target = f"{len(data.target_pool.samples)} unlabelled images" if "target" in method.needs else "not trained on"
    target += f" from step {start} on" if start else ""
    recipe = config.name if config.method_name in (None, config.name) else f"{config.name} ({config.method_name})"
    lines = [
        ("Run", f"{recipe}, {config.trainer.max_steps} steps, in {config.run_dir}"),
        ("Source", f"{source}, {len(data.held_back.samples)} held back; working size {data.source.size or 'native'}"),
        (
            "Target",
            f"{target}, {len(data.validation.samples)} to score on; working size {data.target.size or 'native'}",
        ),
        *(("Files", line) for line in data.describe()),
        ("Batch", f"{data.batch_size} crops of {data.crop[0]}×{data.crop[1]} per domain"),
    ]
    if method.style and isinstance(beta := method.style.beta, Constant):
        rows, columns = window_radii(*data.crop, beta.value, method.style.window)
        lines.append(("Swap", f"β = {beta.value:g}, a window of {2 * rows + 1}×{2 * columns + 1} frequencies"))
    return "\n".join(f"{name:8}{line}" for name, line in [*lines, ("Device", hardware), ("Cache", data.cache)])


def conclude(
    folder: RunFolder,
    data: AdaptationDataModule,
    device: torch.device,
    monitor: TargetMonitor,
    wandb: Wandb | None,
    step: int,
) -> Result:
    """Scores the saved checkpoint exactly as `evaluate` would."""
    predictor = load(folder.last, device)
    metrics: Metrics = score(predictor, data.validation, data.source.means) | {"step": step}
    row = flattened(metrics, "target")
    if data.held_back.samples:
        metrics["source"] = score(predictor, data.held_back)
        row |= flattened(metrics["source"], "source")

    def record() -> Metrics:
        with suppress(UserError):  # a target image that training has never met may be unreadable
            metrics.update(monitor.conclude(predictor))
            unlabelled = ScoredImages(data.target, monitor.samples, data.mapper)
            for images in [each for each in (data.validation, unlabelled, data.held_back) if each.samples][:1]:
                save(prediction_sheet({"prediction": predictor}, images), folder.predictions)
        metrics["alarms"] = [*filter(None, [monitor.undone]), *monitor.alarms]
        for logger in filter(None, (History(folder), wandb)):
            logger.log_metrics(row, step)
        if wandb and (confusion := metrics.get("confusion") or metrics.get("source", {}).get("confusion")):
            wandb.log_confusion(confusion, data.classes, step)
        write_json(folder.metrics, metrics)
        return metrics

    metrics = distributed.on_rank_zero(record)
    say(f"\n{(text := describe(metrics, folder))}")
    return Result(metrics, text, partial(Image.open, folder.predictions) if folder.predictions.exists() else None)
