"""The checkpoint format.

A checkpoint is a dict of tensors and plain values. `state_dict` holds the Segmenter under `model.`, and
`uda_seg` holds the format version, the Segmenter's arguments and its framing. A run adds its `config` and
a fingerprint of its `data`, and `last.ckpt` also has all that Lightning needs to resume.
"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from uda_seg.errors import UserError
from uda_seg.files import atomic, require_format
from uda_seg.models.segmenter import Segmenter
from uda_seg.models.weights import load_strictly, read_tensors
from uda_seg.store.framing import Framing
from uda_seg.store.migration import upgraded_checkpoint

FORMAT = 2
KEY = "uda_seg"
PREFIX = "model."


def header(model: Segmenter, framing: Framing) -> dict[str, Any]:
    return {KEY: {"format": FORMAT, "model": model.spec, "framing": asdict(framing)}}


def weights_only(model: Segmenter, framing: Framing, **notes: object) -> dict[str, Any]:
    return header(model, framing) | {"state_dict": model.state_dict(prefix=PREFIX), **notes}


def write(path: Path, content: Mapping[str, Any]) -> None:
    try:
        with atomic(path) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(
            f"{path} could not be written ({cause}); any earlier one is whole. Make room, and resume."
        ) from error


def locate(path: str | Path) -> Path:
    """A run folder stands for its last checkpoint."""
    return Path(path) / "last.ckpt" if Path(path).is_dir() else Path(path)


def read(path: str | Path) -> dict[str, Any]:
    content = read_tensors(locate(path))
    if not isinstance(content, dict) or KEY not in content:
        raise UserError(f"{path} is not a checkpoint of uda_seg. For the authors' files, use `uda-seg convert`.")
    require_format(Path(path), content[KEY]["format"], FORMAT)
    return upgraded(content) | {"path": locate(path)}


def upgraded(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content as this release stores it."""
    if content.get(KEY, {}).get("format", FORMAT) == FORMAT:
        return dict(content)
    return upgraded_checkpoint(content) | {KEY: content[KEY] | {"format": FORMAT}}


def framing_of(content: Mapping[str, Any]) -> Framing:
    return Framing(**content[KEY]["framing"])


def load_weights(model: Segmenter, content: Mapping[str, Any]) -> None:
    """If the classes differ, those of the same name keep their weights, and the others start afresh."""
    state = {key.removeprefix(PREFIX): value for key, value in content["state_dict"].items() if key.startswith(PREFIX)}
    stored = tuple(content[KEY]["model"]["classes"])
    if stored != model.classes:
        if not set(stored) & set(model.classes):
            raise UserError(f"{content['path']} has none of this model's classes. Name the shared ones alike.")
        state |= model.with_classes_matched(state, stored)
    load_strictly(model, state, content["path"])


def restore(content: Mapping[str, Any]) -> tuple[Segmenter, Framing]:
    model = Segmenter(**content[KEY]["model"], pretrained=False)
    load_weights(model, content)
    return model.eval(), framing_of(content)
