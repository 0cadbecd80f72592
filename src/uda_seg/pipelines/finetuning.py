"""The config of a fine-tuning run: the parent's model, its source, and a few labelled target images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from uda_seg.config.derived import Parent
from uda_seg.config.overrides import Override, Request, Setting
from uda_seg.config.schema import TrainConfig
from uda_seg.data.domain_keys import as_paths
from uda_seg.data.label_map import IGNORED_NAME, class_names, is_by_name, values_of
from uda_seg.data.listing import names_in, samples_of
from uda_seg.errors import UserError
from uda_seg.inference.drafts import REASONS, corrected_labels
from uda_seg.ops.losses import IGNORE

LEAST_STEPS, MOST_STEPS = 150, 1000  # between these, a quarter of the parent's


def finetuning_config(checkpoint: str | Path, images: str | Path, labels: str | Path, request: Request) -> TrainConfig:
    parent = Parent(checkpoint, request)
    steps = min(max(int(parent.config.trainer.max_steps) // 4, LEAST_STEPS), MOST_STEPS)
    warmup = min(parent.config.optimizer.warmup, steps // 5)
    recipe: list[Override] = [
        "method=source_only",
        Setting("method.dice", parent.config.method.dice),
        Setting("trainer.max_steps", steps),
        Setting("optimizer", {"warmup": warmup, "horizon": 0, "drop_every": 0}),
    ]
    labelled = _labelled(parent, Path(images), corrected_labels(labels))
    config = parent.child(recipe, "name=finetune", Setting("init", checkpoint), Setting("labelled", labelled))
    return config if "classes" in config.given else replace(config, classes=[*parent.classes, *_new_classes(config)])


def _labelled(parent: Parent, images: Path, labels: Path) -> dict[str, Any]:
    """These folders and those of earlier rounds. Images are read as the target's are."""
    target, earlier = parent.config.target, parent.settings["labelled"] or {}
    section = {
        "name": "labelled",
        "size": target.size,
        "resample": target.resample,
        "label_map": _label_map(parent, labels),
    }
    section |= {"intensity": parent.framing.intensity, "bands": parent.framing.bands}
    if earlier and earlier["label_map"] != section["label_map"] and not parent.request.only("labelled").overrides:
        if _is_suggested(labels):
            raise UserError(
                f"{labels} holds class indices, and the earlier labels in {earlier['labels']} are read by a label_map. "
                "Pass one labelled.label_map that lists the values of both."
            )
        section["label_map"] = earlier["label_map"]
    folders = zip(as_paths(earlier.get("images")), as_paths(earlier.get("labels")), strict=True)
    pairs = [(old, its_labels) for old, its_labels in folders if old.resolve() != images.resolve()]
    all_images, all_labels = zip(*pairs, (images, labels), strict=True)
    return earlier | section | {"images": all_images, "labels": all_labels}


def _label_map(parent: Parent, labels: Path) -> dict[str, Any] | None:
    """`suggest` writes class indices. Other masks are read as the target's validation masks are, with 255 ignored."""
    target = parent.config.target.build().with_labels_like(parent.config.source.build())
    if _is_suggested(labels) or target.label_map is None or target.ignore_unlisted:
        return None
    label_map = dict(target.label_map)
    if is_by_name(label_map) or any(IGNORE in values_of(label_map, name) for name in label_map):
        return label_map
    ignored = values_of(label_map, IGNORED_NAME) if IGNORED_NAME in label_map else []
    return label_map | {IGNORED_NAME: [*ignored, IGNORE]}


def _is_suggested(labels: Path) -> bool:
    return (labels.parent / REASONS).exists()


def _new_classes(config: TrainConfig) -> list[str]:
    """Those that the labels or their map name, and the parent lacks."""
    assert config.labelled is not None and config.classes is not None
    domain, known = config.labelled.build(), {name.casefold(): name for name in config.classes}
    annotated = [name for name in names_in(samples_of(domain.list_labelled("labelled"))) if name != "background"]
    new = [name for name in class_names(domain.label_map or {}, annotated) if name not in config.classes]
    for name in new:
        if name.casefold() in known:
            like = known[name.casefold()]
            raise UserError(
                f"The labels name '{name}', and the model '{like}'. Pass labelled.label_map={{{like}:{name}}}."
            )
    if new:
        print(f"New classes: {', '.join(new)}")
    return new
