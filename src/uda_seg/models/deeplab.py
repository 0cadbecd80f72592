"""DeepLabv2: the dilated ResNet and the ASPP head that FDA, DACS and DAP use."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from uda_seg.models.base import Backbone, Head
from uda_seg.models.weights import load_strictly, read_tensors, state_dict_in, weights_file

HUB_WEIGHTS = {(3, 4, 23, 3): "timm/resnet101.tv_in1k", (3, 4, 6, 3): "timm/resnet50.tv_in1k"}
DILATIONS = {"layer1": 1, "layer2": 1, "layer3": 2, "layer4": 4}


class DilatedResNet(Backbone):
    """torchvision's ResNet at stride 8, changed as in Caffe's DeepLab.

    The pool rounds up, a block's stride sits on its first convolution, and all blocks of a stage are dilated.
    """

    takes_any_size = True

    channels = (2048,)
    conv1: nn.Conv2d
    bn1: nn.BatchNorm2d

    def __init__(self, blocks: Sequence[int] = (3, 4, 23, 3), pretrained: bool | str = False) -> None:
        from torchvision.models.resnet import Bottleneck, ResNet

        super().__init__()
        resnet = ResNet(Bottleneck, list(blocks), replace_stride_with_dilation=[False, True, True])
        for name in ("conv1", "bn1", *DILATIONS):
            self.add_module(name, getattr(resnet, name))
        for stage, dilation in DILATIONS.items():
            for block in getattr(self, stage):
                block.conv1.stride, block.conv2.stride = block.conv2.stride, (1, 1)
                block.conv2.dilation = block.conv2.padding = (dilation, dilation)
        self.recompute = False
        if pretrained:
            path = weights_file(pretrained, HUB_WEIGHTS.get(tuple(blocks)))  # type: ignore[arg-type]
            state = state_dict_in(read_tensors(path), path)
            trunk = {key: value for key, value in state.items() if key.startswith(("conv1.", "bn1.", *DILATIONS))}
            load_strictly(self, trunk or state, path)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, stride=2, padding=1, ceil_mode=True)
        for stage in DILATIONS:
            for block in getattr(self, stage):
                x = checkpoint(block, x, use_reentrant=False) if self.recompute and x.requires_grad else block(x)
        return [x]

    def save_memory(self) -> None:
        self.recompute = True


class ASPP(Head):
    """The sum of dilated 3×3 convolutions onto the classes.

    With so few outputs it is faster to apply all taps as one 1×1 convolution, and add its maps up shifted.
    """

    def __init__(self, channels: Sequence[int], classes: int, rates: Sequence[int] = (6, 12, 18, 24)) -> None:
        super().__init__()
        self.width, self.rates = channels[-1], tuple(rates)
        self.weight = nn.Parameter(0.01 * torch.randn(len(rates), classes, self.width, 3, 3))
        self.bias = nn.Parameter(torch.zeros(len(rates), classes))

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        (height, width), reach = features[-1].shape[2:], max(self.rates)
        taps = F.conv2d(features[-1], self.weight.permute(0, 3, 4, 1, 2).reshape(-1, self.width, 1, 1))
        shifts = [(rate * y, rate * x) for rate in self.rates for y in (-1, 0, 1) for x in (-1, 0, 1)]
        logits = self.bias.sum(0)[:, None, None]
        for tap, (y, x) in zip(taps.split(self.bias.shape[1], dim=1), shifts, strict=True):
            logits = logits + F.pad(tap, [reach] * 4).narrow(2, reach + y, height).narrow(3, reach + x, width)
        return logits, features[-1]
