"""FCN-8s on VGG16, as FDA uses it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from uda_seg.errors import UserError
from uda_seg.models.base import Backbone, Head
from uda_seg.models.weights import load_strictly, read_tensors, state_dict_in, weights_file

PADDING = 100
POOL3, POOL4, POOL5 = 17, 24, 31  # where those blocks end in torchvision's `features`
# The two hidden layers, in timm's files and in torchvision's.
RENAMED = {
    "pre_logits.fc1.": "fc6.",
    "pre_logits.fc2.": "fc7.",
    "classifier.0.": "fc6.",
    "classifier.3.": "fc7.",
}


class PaddedVGG(Backbone):
    """VGG16 with 100 pixels of padding and its hidden layers as convolutions. Gives its input, pool3, pool4 and fc7."""

    takes_any_size = True

    def __init__(self, hidden: int = 4096, pretrained: bool | str = False) -> None:
        from torchvision.models.vgg import cfgs, make_layers

        super().__init__()
        self.channels, self.recompute = (3, 256, 512, hidden), False
        self.features = make_layers(cfgs["D"])
        self.features[0].padding = (PADDING, PADDING)
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                layer.ceil_mode = True
        self.fc6, self.fc7, self.dropout = (
            nn.Conv2d(512, hidden, 7),
            nn.Conv2d(hidden, hidden, 1),
            nn.Dropout2d(0.5),
        )
        if pretrained:
            self._load(pretrained)

    def _load(self, pretrained: bool | str) -> None:
        path = weights_file(pretrained, "timm/vgg16.tv_in1k")
        state = {}
        for key, value in state_dict_in(read_tensors(path), path).items():
            layer, _, kind = key.rpartition(".")
            name = RENAMED.get(f"{layer}.", f"{layer}.") + kind
            if value.ndim == 2 and name in ("fc6.weight", "fc7.weight"):
                value = value.unflatten(1, (-1, 7, 7) if name == "fc6.weight" else (-1, 1, 1))
            if not name.startswith(("head.", "classifier.")):
                state[name] = value
        load_strictly(self, state, path)

    def forward(self, images: Tensor) -> list[Tensor]:
        pools = [images]
        for block in (self.features[:POOL3], self.features[POOL3:POOL4], self.features[POOL4:POOL5]):
            pools.append(checkpoint(block, pools[-1], use_reentrant=False) if self.recompute else block(pools[-1]))
        hidden = self.dropout(self.fc6(pools[3]).relu_())
        return [images, pools[1], pools[2], self.dropout(self.fc7(hidden).relu_())]

    def save_memory(self) -> None:
        self.recompute = True


class FCN8s(Head):
    """Adds the scores of fc7, pool4 and pool3, and enlarges them with fixed bilinear kernels to the input's size."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        if len(channels) != 4:
            raise UserError("The fcn8s head crops for the padding of the padded_vgg backbone. Use them together.")
        self.width = channels[-1]
        self.score_pool3, self.score_pool4, self.score_fr = (nn.Conv2d(width, classes, 1) for width in channels[1:])

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        images, pool3, pool4, fc7 = features
        logits = _enlarge(self.score_fr(fc7), 2)
        logits = _enlarge(logits + _crop(self.score_pool4(0.01 * pool4), 5, logits), 2)
        logits = _enlarge(logits + _crop(self.score_pool3(0.0001 * pool3), 9, logits), 8)
        return _crop(logits, 31, images), fc7


def _enlarge(maps: Tensor, factor: int) -> Tensor:
    ramp = 1 - (torch.arange(2 * factor, device=maps.device) - factor + 0.5).abs() / factor
    kernel = torch.outer(ramp, ramp).to(maps.dtype).expand(maps.shape[1], 1, -1, -1)
    return F.conv_transpose2d(maps, kernel, stride=factor, groups=maps.shape[1])


def _crop(maps: Tensor, offset: int, like: Tensor) -> Tensor:
    return maps.narrow(2, offset, like.shape[2]).narrow(3, offset, like.shape[3])
