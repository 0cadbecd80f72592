"""Bringing what format 1 stored up to date. Each function leaves newer content as it is."""

import copy
from collections.abc import Mapping
from typing import Any

from uda_seg.data.domain import upgraded_domain

VOTE, ALIGNMENT = "refiners.prototypes.", "refiners.alignment."
MOVED_STATE = {
    "teacher.bias": [f"{ALIGNMENT}bias"],
    "teacher.usual_share": [f"{ALIGNMENT}usual_share"],
    "teacher.class_centres.cells": [f"{VOTE}cells"],
    "teacher.class_centres.feature_sum": [f"{VOTE}feature_sum"],
    "teacher.class_centres.direction_sums": [f"{VOTE}direction_sums"],
    "teacher.class_centres.energies": [f"{VOTE}widths.energies"],
}
# Arguments of Lightning's Trainer that a run took, and that had no effect on it.
IDLE_IN_TRAINER = (
    "min_steps",
    "gradient_clip_algorithm",
    "limit_test_batches",
    "limit_predict_batches",
    "reload_dataloaders_every_n_epochs",
    "inference_mode",
    "barebones",
    "enable_autolog_hparams",
    "model_registry",
)


def upgraded_checkpoint(content: Mapping[str, Any]) -> dict[str, Any]:
    """Of a format-1 checkpoint, whose teacher held the refiners' state."""
    content, state = dict(content), content["state_dict"]
    if "config" in content:
        content["config"] = upgraded_config(content["config"])
    moved = dict(MOVED_STATE)
    if content.get("config", {}).get("method", {}).get("refiners", {}).get("alignment", {}).get("towards") == "mixed":
        moved["teacher.class_centres.energies"] = [f"{VOTE}widths.energies", f"{ALIGNMENT}widths.energies"]
    content["state_dict"] = {new: value for old, value in state.items() for new in moved.get(old, [old])}
    if "callbacks" in content:
        content["callbacks"] = {
            "TargetMonitor" if name == "Watch" else name: each for name, each in content["callbacks"].items()
        }
    return content


def upgraded_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    config = copy.deepcopy(dict(stored))
    if "labelled" in config:  # format 2 has this key, even where it is null
        return config
    config |= {"labelled": None, "guard": 0}
    for role in ("source", "target"):
        config[role] = upgraded_domain(config[role])
    config["target"]["hold_back"] = 0.0  # it had no effect
    config["trainer"] = {key: value for key, value in config["trainer"].items() if key not in IDLE_IN_TRAINER}
    if config["prior"]:
        config["prior"]["normalise"] = False
    config["method"] = _with_chain(config["method"])
    return config


def _with_chain(method: dict[str, Any]) -> dict[str, Any]:
    """Splits the teacher's keys among the teacher, the refiners and the confidence rule."""
    teacher = method.get("teacher")
    if not teacher:
        return method
    centres, balance = teacher.pop("centres", 0), teacher.pop("balance", False)
    confidence = {"threshold": teacher.pop("threshold"), "minimum": teacher.pop("least_confidence", 0.0)}
    refiners: dict[str, Any] = {}
    if centres:
        refiners["prototypes"] = {"_target_": "uda_seg.PrototypeVote", "weight": centres, "by": "width"}
    if centres or balance:
        towards = "mixed" if centres and balance else "labels" if centres else "probabilities"
        refiners["alignment"] = {
            "_target_": "uda_seg.DistributionAlignment",
            "towards": towards,
            "lowest": -3 - centres,
        }
    if method["_target_"].endswith(".ProDA"):  # its denoised labels never passed through these
        confidence = {"threshold": 0, "minimum": 0.0}
    return method | {"refiners": refiners, "confidence": confidence}
