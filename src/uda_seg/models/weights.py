"""Finding and reading weights. Nothing is unpickled but tensors and plain values, and nothing loads in part."""

import errno
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from uda_seg.errors import UserError, abridge

HUB = "hf://"


def weights_file(pretrained: bool | str | Path, repository: str | None) -> Path:
    """The local file for `pretrained`: a path, `hf://OWNER/NAME[/FILE]`, or true for `repository`."""
    if pretrained is True and not repository:
        raise UserError("This backbone has no weights on the hub. Pass model.pretrained=FILE, or false.")
    where = f"{HUB}{repository}" if pretrained is True else str(pretrained)
    if where.startswith(HUB):
        parts = where.removeprefix(HUB).split("/")
        return _fetch("/".join(parts[:2]), "/".join(parts[2:]) or "model.safetensors")
    if not Path(where).is_file():
        raise UserError(f"model.pretrained={where} is not a file. Give a file, true for the hub's weights, or false.")
    return Path(where)


def _fetch(repository: str, name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, name)  # first, so that an offline node waits for no time-out
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # the hub's errors have no common base
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOSPC):
            raise UserError(
                f"{name} of {repository} cannot be saved in the hub's cache, {constants.HF_HUB_CACHE} "
                f"({error.strerror}). Set HF_HOME to a folder that you can write to, or pass model.pretrained=FILE."
            ) from error
        raise UserError(
            f"{name} of {repository} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Run `uda-seg download` with the same keys where there is a network, or pass model.pretrained=FILE."
        ) from error


def read_tensors(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Correct the path.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
        OSError,
    ) as error:
        raise UserError(
            f"{path} is damaged, is not a weights file, or holds objects other than tensors, which are never "
            "loaded. Copy it again, or save its state dict alone."
        ) from error


def state_dict_in(content: Any, path: Path) -> dict[str, Tensor]:
    """The tensors of a file, out of the customary wrappers and without DataParallel's prefix."""
    for key in ("state_dict", "model"):
        if isinstance(content, Mapping) and key in content:
            content = content[key]
    if not isinstance(content, Mapping) or not all(isinstance(value, Tensor) for value in content.values()):
        found = f"the keys {abridge(list(content))}" if isinstance(content, Mapping) else f"a {type(content).__name__}"
        raise UserError(f"{path} holds {found}, where a state dict was expected. Give a file of the right kind.")
    return {key.removeprefix("module."): value for key, value in content.items()}


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], path: Path) -> None:
    wanted = module.state_dict()
    state = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | dict(state)
    differences = {
        "Missing": [key for key in wanted if key not in state],
        "Unexpected": [key for key in state if key not in wanted],
        "Of another shape": [key for key in wanted if key in state and state[key].shape != wanted[key].shape],
    }
    if any(differences.values()):
        found = " ".join(f"{kind}: {abridge(keys, 3)}." for kind, keys in differences.items() if keys)
        raise UserError(f"{path} does not fit this model. {found} Give weights of the same architecture.")
    module.load_state_dict(state)
