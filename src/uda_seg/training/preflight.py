"""What a run makes sure of before it touches its folder."""

from collections.abc import Iterable
from pathlib import Path

import torch

from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.formats.images import Size, working_size
from uda_seg.errors import UserError
from uda_seg.methods.base import Method
from uda_seg.store.run_folder import RunFolder


def require_inputs_elsewhere(inputs: Iterable[tuple[str, Path]], folder: RunFolder) -> None:
    doomed = {path.resolve() for path in folder.own_files()}
    for key, path in inputs:
        if path.resolve() in doomed:
            raise UserError(f"{key} is {path}, which a new run in {folder.path} would replace. Choose another run_dir.")


def try_sizes(method: Method, data: AdaptationDataModule) -> None:
    """A backbone of one input size would otherwise train to the end, and then fail on a whole image."""
    if method.model.backbone.takes_any_size or method.framing is None:
        return
    height, width = data.crop
    _try(method, data.crop, f"crop=[{height},{width}]", "Pass the size that it was made for as crop=[H,W].")
    for native in data.native_sizes or ():
        size = working_size(native, method.framing.size)
        tiled = min(size[0], method.framing.tile), min(size[1], method.framing.tile)
        fix = f"Pass test.size=[{height},{width}] to resize them to the crop's size, or choose another model."
        _try(method, tiled, f"whole images of {tiled[1]}×{tiled[0]}", fix)


@torch.no_grad()
def _try(method: Method, size: Size, what: str, fix: str) -> None:
    try:
        method.model.eval()(torch.zeros(1, 3, *size))
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"This model cannot take {what} ({error}). {fix}") from error
    finally:
        method.model.train()
