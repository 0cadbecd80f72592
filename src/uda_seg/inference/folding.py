"""Folding batch normalisation into the convolution before it, for inference."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norms(model: nn.Module) -> None:
    """In place, on a model in eval mode, and only where the order of calls is certain."""
    for parent in list(model.modules()):
        if type(parent) is nn.Sequential:
            pairs = list(pairwise(dict(parent.named_children())))
        elif type(parent).__module__ in ("torchvision.models.resnet", "timm.models.resnet"):
            pairs = [(f"conv{n}", f"bn{n}") for n in (1, 2, 3)]
        else:
            continue
        for first, second in pairs:
            convolution, norm = getattr(parent, first, None), getattr(parent, second, None)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())
