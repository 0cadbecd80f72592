"""Any of timm's networks as a backbone."""

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uda_seg.errors import UserError, suggest
from uda_seg.models.base import Backbone
from uda_seg.models.weights import load_strictly, read_tensors, state_dict_in, weights_file
from uda_seg.ops.deterministic import DeterministicBicubic
from uda_seg.ops.resize import bilinear

# The families of transformers that can resize their position embeddings to any input.
FLEXIBLE = (".vision_transformer", ".eva", ".deit")


class TimmBackbone(Backbone):
    """The last `levels` feature maps of the timm model `name`. `options` go to `timm.create_model`."""

    def __init__(
        self,
        name: str,
        levels: int = 1,
        options: dict[str, Any] | None = None,
        pretrained: bool | str = False,
    ) -> None:
        super().__init__()
        self.net = _create(name.removeprefix("timm/"), options or {}, pretrained)
        if not hasattr(self.net, "forward_intermediates"):
            raise UserError(f"timm's {name} does not give its feature maps. Choose another model.backbone.name.")
        self.mean, self.std = ([255 * value for value in self.net.pretrained_cfg[key]] for key in ("mean", "std"))
        self.patch = self.net.patch_embed.patch_size[0] if getattr(self.net, "dynamic_img_size", False) else None
        self.levels = levels
        self.attentions = [module for module in self.net.modules() if getattr(module, "fused_attn", False)]
        self.takes_any_size = bool(self.patch) or not self.net.pretrained_cfg.get("fixed_input_size")
        fixed = (
            getattr(getattr(self.net, "patch_embed", None), "img_size", None)
            or self.net.pretrained_cfg["input_size"][1:]
        )
        with torch.no_grad():
            trial = torch.zeros(1, 3, *((224, 224) if self.takes_any_size else fixed))
            self.channels = [maps.shape[1] for maps in self.eval()(trial)]
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.patch:
            size = [(side + self.patch - 1) // self.patch * self.patch for side in images.shape[2:]]
            if torch.compiler.is_exporting() or size != list(images.shape[2:]):
                images = bilinear(images, size, align_corners=False)
        for attention in self.attentions:  # training on small crops, the CPU's fused kernel is the slower one
            attention.fused_attn = not (images.is_cpu and self.training)
        repeatable = (
            self.training and not torch.compiler.is_compiling() and torch.are_deterministic_algorithms_enabled()
        )
        with DeterministicBicubic() if repeatable else nullcontext():
            maps = self.net.forward_intermediates(images, indices=self.levels, norm=True, intermediates_only=True)
        return list(maps)

    def layers(self) -> list[list[nn.Parameter]]:
        from timm.models import group_parameters

        groups = group_parameters(self.net, self.net.group_matcher(coarse=False), return_values=True)
        return [groups[depth] for depth in sorted(groups)]

    def save_memory(self) -> None:
        self.net.set_grad_checkpointing()


def _create(name: str, options: dict[str, Any], pretrained: bool | str) -> Any:
    import timm

    if not timm.is_model(name):
        raise UserError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    family = sys.modules[timm.models.model_entrypoint(name.partition(".")[0]).__module__]
    flexible: dict[str, Any] = {"dynamic_img_size": True} if family.__name__.endswith(FLEXIBLE) else {}
    try:
        net: Any = timm.create_model(name, num_classes=0, **flexible | options)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise UserError(f"timm cannot build {name} with options={options}: {error}") from error
    if pretrained:  # not by timm, which passes over missing weights once the classifier is dropped
        path = weights_file(pretrained, net.pretrained_cfg.get("hf_hub_id"))
        state = state_dict_in(read_tensors(path), path)
        state = getattr(family, "checkpoint_filter_fn", lambda state, _: state)(state, net)
        classifiers = tuple(f"{layer}." for layer in np.ravel(net.pretrained_cfg["classifier"]))
        load_strictly(net, {key: value for key, value in state.items() if not key.startswith(classifiers)}, path)
    return net
