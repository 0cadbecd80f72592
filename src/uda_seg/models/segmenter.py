"""The one network class: pixels in, logits and features out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import torch
import yaml
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uda_seg.data.classes import checked_classes
from uda_seg.errors import UserError, require_choice, require_range
from uda_seg.keys import ActsIf, Free
from uda_seg.models.base import Backbone, Head
from uda_seg.models.registry import build_part
from uda_seg.ops.resize import bilinear

IF_NO_INIT = ActsIf(lambda _, run: not run.init, "The weights and their input scaling are those of init=.")
IF_FILE_IS_READ = ActsIf(lambda model, run: not (run.init and model.pretrained), IF_NO_INIT.reason)


class Output(NamedTuple):
    logits: Tensor  # float32, at the head's stride
    features: Tensor  # the backbone's deepest map
    embedding: Tensor  # what the head classifies


class Segmenter(nn.Module):
    """Takes RGB pixels (N, 3, H, W) from 0 to 255, and normalises them as its initial weights expect.

    `batch_norm` is how the backbone's layers train: `trained`; `fixed_affine`, with batch statistics but
    no gradient for scale and shift; or `fixed`. `frozen` is the share of its layers, from the input on,
    that do not train. `checkpointing` recomputes its activations to save memory.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        backbone: dict[str, Any],
        head: dict[str, Any],
        *,
        pretrained: Annotated[bool | str | Path, IF_FILE_IS_READ] = True,
        mean: Annotated[Sequence[float] | None, IF_NO_INIT] = None,
        std: Annotated[Sequence[float] | None, IF_NO_INIT] = None,
        align_corners: bool = False,
        batch_norm: str = "trained",
        frozen: float = 0.0,
        checkpointing: Free[bool] = False,
    ) -> None:
        super().__init__()
        require_choice("model.batch_norm", batch_norm, ["trained", "fixed_affine", "fixed"])
        require_range("model.frozen", frozen, 0, 1)
        self.classes, self.align_corners, self.batch_norm = (
            checked_classes(classes),
            align_corners,
            batch_norm,
        )
        self.backbone = build_part(Backbone, backbone, pretrained=pretrained)
        self.head = build_part(Head, head, channels=self.backbone.channels, classes=len(self.classes))
        self.autocast: torch.dtype | None = None
        self.checkpointing = checkpointing
        scaling = {"mean": list(mean or self.backbone.mean), "std": list(std or self.backbone.std)}
        for name, values in scaling.items():
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)
        self.spec: dict[str, Any] = {"classes": list(self.classes), "backbone": dict(backbone), "head": dict(head)}
        self.spec |= scaling | {"align_corners": align_corners}
        self.training_options = {"batch_norm": batch_norm, "frozen": frozen, "checkpointing": checkpointing}
        self._freeze(frozen)
        if checkpointing:
            self._save_memory()
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train()

    def forward(self, images: Tensor) -> Output:
        images = images.contiguous(memory_format=torch.channels_last)
        pixels = (images - self.mean) / self.std
        with self.mixed_precision():
            features = self.backbone(pixels)
            logits, embedding = self.head([images.to(pixels.dtype), *features] if self.head.reads_pixels else features)
        return Output(logits.to(pixels.dtype), features[-1], embedding)

    def mixed_precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.mean.device.type, self.autocast) if self.autocast else nullcontext()

    def resize(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """Resizes this network's maps, with the alignment that it was trained with."""
        return bilinear(maps, size, self.align_corners)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.batch_norm == "fixed":
            for norm in _batch_norms(self.backbone):
                norm.eval()
        return self

    @contextmanager
    def holding_statistics(self) -> Iterator[None]:
        """Keeps a recomputed pass from moving the running statistics a second time."""
        norms = [(norm, norm.momentum) for norm in _batch_norms(self.backbone)]
        for norm, _ in norms:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in norms:
                norm.momentum = momentum

    @torch.no_grad()
    def with_classes_matched(self, state: Mapping[str, Tensor], classes: Sequence[str]) -> dict[str, Tensor]:
        """The head's tensors that run over the classes: its own, with the rows of a `state` for other `classes`.

        They are found as those whose shape changes with the number of classes.
        """
        with torch.device("meta"):
            wider = build_part(Head, self.spec["head"], channels=self.backbone.channels, classes=len(self.classes) + 1)
        shared = [name for name in self.classes if name in classes]
        new, old = (torch.tensor([names.index(name) for name in shared]) for names in (self.classes, classes))
        matched = {}
        for (name, own), other in zip(
            self.head.state_dict(prefix="head.").items(), wider.state_dict().values(), strict=True
        ):
            axes = [axis for axis, side in enumerate(own.shape) if side != other.shape[axis]]
            shape = [len(classes) if axis in axes else side for axis, side in enumerate(own.shape)]
            if axes and name in state and list(state[name].shape) == shape:
                places = [
                    [rows if axis in axes else torch.arange(side) for axis, side in enumerate(own.shape)]
                    for rows in (new, old)
                ]
                into, out_of = (torch.meshgrid(each, indexing="ij") for each in places)
                matched[name] = own.index_put(into, state[name][out_of])
        return matched

    def _freeze(self, share: float) -> None:
        layers = self.backbone.layers() if share else []
        for layer in layers[: math.ceil(share * len(layers))]:
            for parameter in layer:
                parameter.requires_grad_(False)
        if self.batch_norm != "trained":
            for norm in _batch_norms(self.backbone):
                norm.requires_grad_(False)

    def _save_memory(self) -> None:
        try:
            self.backbone.save_memory()
        except (NotImplementedError, AssertionError) as error:
            raise UserError("This backbone has no activation checkpointing. Leave out model.checkpointing.") from error


def _batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [part for part in module.modules() if isinstance(part, _BatchNorm)]


def model_presets() -> dict[str, dict[str, Any]]:
    """The files of the `model` config group, by name."""
    presets = (files("uda_seg") / "conf" / "model").iterdir()
    return {
        file.name.removesuffix(".yaml"): yaml.safe_load(file.read_bytes())
        for file in presets
        if file.name.endswith(".yaml")
    }


def build_model(name: str, classes: Sequence[str], **options: Any) -> Segmenter:
    """A model as `model=NAME` gives it. `options` replace its keys."""
    presets = model_presets()
    require_choice("model", name, sorted(presets))
    return Segmenter(classes, **presets[name] | options)
