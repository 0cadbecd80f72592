"""What a backbone and a head must offer."""

from collections.abc import Sequence

from torch import Tensor, nn

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class Backbone(nn.Module):
    """Takes normalised images, and returns feature maps from the finest to the deepest.

    Its constructor takes `pretrained`: true for its usual weights, false for none, or a file.
    """

    channels: Sequence[int]
    takes_any_size = False  # if not, a run tries its sizes before it starts
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    def layers(self) -> list[list[nn.Parameter]]:
        """The parameters from the input on, for layer-wise learning rates and freezing."""
        return [group for child in self.children() if (group := list(child.parameters()))]

    def save_memory(self) -> None:
        """Turns on activation checkpointing."""
        raise NotImplementedError


class Head(nn.Module):
    """Its constructor takes the backbone's `channels` and the number of `classes`."""

    width: int  # of the embedding
    reads_pixels = False  # whether the images, from 0 to 255, come first among its features

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits, and the embedding that they are read from."""
        raise NotImplementedError
