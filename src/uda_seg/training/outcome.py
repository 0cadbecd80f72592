"""What a finished run says about itself."""

import torch

from uda_seg import distributed
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.scored import ScoredImages
from uda_seg.files import write_json
from uda_seg.inference.predictor import load
from uda_seg.inference.scoring import Metrics, flattened, score
from uda_seg.reporting.loggers import History, Wandb
from uda_seg.reporting.monitor import Watch
from uda_seg.reporting.sheets import prediction_sheet, save
from uda_seg.reporting.tables import score_table, table
from uda_seg.store.run_folder import RunFolder


def say(text: str) -> None:
    if distributed.rank() == 0:
        print(text, flush=True)


def conclude(
    folder: RunFolder,
    data: AdaptationDataModule,
    device: torch.device,
    watch: Watch,
    wandb: Wandb | None,
    step: int,
) -> Metrics:
    """Scores the saved checkpoint exactly as `evaluate` would."""
    predictor = load(folder.last, device)
    metrics: Metrics = score(predictor, data.validation, data.source.means) | {"step": step, "alarms": watch.alarms}
    row = flattened(metrics, "target")
    if data.held_back.samples:
        metrics["source"] = score(predictor, data.held_back)
        row |= flattened(metrics["source"], "source")
    if watch.shares:
        metrics["predicted_share"] = dict(zip(data.classes, watch.shares[max(watch.shares)], strict=True))

    def record() -> None:
        unlabelled = ScoredImages(data.target, watch.target.samples if watch.target else [], data.mapper)
        for images in [each for each in (data.validation, unlabelled, data.held_back) if each.samples][:1]:
            save(prediction_sheet({"prediction": predictor}, images), folder.pictures / "predictions.png")
        for logger in filter(None, (History(folder), wandb)):
            logger.log_metrics(row, step)
        if wandb and (confusion := metrics.get("confusion") or metrics.get("source", {}).get("confusion")):
            wandb.log_confusion(confusion, data.classes, step)
        write_json(folder.metrics, metrics)
        print(f"\n{_describe(metrics)}\n\nThe model is {folder.last}", flush=True)

    distributed.on_rank_zero(record)
    return metrics


def _describe(metrics: Metrics) -> str:
    parts = []
    if "source" in metrics:
        parts.append(score_table(metrics["source"], "IoU on the held-back source"))
    if metrics["iou"]:
        parts.append(score_table(metrics, "IoU on the target"))
    else:
        shares = [(name, 100 * share) for name, share in metrics.get("predicted_share", {}).items()]
        parts += [table(shares, ["class", "% of the target, as predicted"], 2)] * bool(shares)
        parts.append("The target has no labels, so it has no score. Look at pictures/predictions.png.")
    return "\n\n".join([*parts, *(f"ALARM. {alarm}" for alarm in metrics["alarms"])])
