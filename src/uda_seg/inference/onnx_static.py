"""The ONNX graph for one size of image, in operators that every runtime has.

Few runtimes can resize with antialiasing. But at a known size any resize is a product with a constant
matrix, which is nearly all zeros, so the graph multiplies by the blocks along its diagonal.
"""

from collections.abc import Callable, Iterator
from functools import partial

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg.data.formats.images import Size, working_size
from uda_seg.inference.onnx_tools import fold_constants, traced, unshare_matrices
from uda_seg.inference.predictor import Member

# A block's length, where it is the fastest. Enlarged rows are labelled while they are in the cache.
SHRUNK_ROWS, SHRUNK_COLUMNS, ENLARGED_ROWS, ENLARGED_COLUMNS = 16, 32, 24, 128


def static_graph(member: Member, shape: Size, probabilities: bool) -> onnx.ModelProto:
    example = torch.zeros(1, 3, *shape, dtype=torch.uint8)
    outputs = ["classes", "probabilities"] if probabilities else ["classes"]
    module = FixedSize(member, shape, probabilities).eval()
    model = fold_constants(traced(module, example, "images", outputs))
    unshare_matrices(model.graph)
    return model


class FixedSize(nn.Module):
    """From one uint8 image (1, 3, *shape) to its mask, as the Predictor without tiles."""

    def __init__(self, member: Member, shape: Size, probabilities: bool) -> None:
        super().__init__()
        self.member, self.shape, self.probabilities = member, shape, probabilities
        self.working = working_size(shape, member.framing.size)
        with torch.no_grad():
            self.classes, *grid = member(torch.zeros(1, 3, *self.working)).shape[1:]
        shrink = partial(F.interpolate, mode=member.framing.resample, antialias=True)
        self.shrink_rows = AxisResize(shrink, shape[0], self.working[0], SHRUNK_ROWS)
        self.shrink_columns = AxisResize(shrink, shape[1], self.working[1], SHRUNK_COLUMNS)
        self.enlarge_rows = AxisResize(member.model.resize, grid[0], shape[0], ENLARGED_ROWS)
        self.enlarge_columns = AxisResize(member.model.resize, grid[1], shape[1], ENLARGED_COLUMNS)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = images.float()
        if self.working != self.shape:
            pixels = torch.cat(list(self.shrink_rows.of_rows(pixels)), dim=2)
            pixels = self.shrink_columns.of_columns(pixels).clamp(0, 255)
        wide = self.enlarge_columns.of_columns(self.member(pixels))
        # An arg-max is the fastest over the last axis.
        rows = wide.permute(0, 2, 3, 1).flatten(2)
        bands = [band.reshape(1, -1, self.shape[1], self.classes) for band in self.enlarge_rows.of_rows(rows)]
        classes = torch.cat([band.argmax(3) for band in bands], dim=1)
        if not self.probabilities:
            return (classes,)
        scores = torch.cat(bands, dim=1).permute(0, 3, 1, 2)
        return classes, scores.softmax(1) if self.member.framing.upsample == "logits" else scores


class AxisResize:
    """What `resize` does along one axis, from length `old` to `new`, as small matrices."""

    def __init__(self, resize: Callable[..., Tensor], old: int, new: int, block: int) -> None:
        matrix = resize(torch.eye(old)[None, None], (new, old))[0, 0]
        self.blocks: list[tuple[slice, Tensor]] = []
        for weights in matrix.split(block):
            used = weights.any(0).nonzero()
            span = slice(int(used[0]), int(used[-1]) + 1)
            self.blocks.append((span, weights[:, span].clone()))

    def of_rows(self, maps: Tensor) -> Iterator[Tensor]:
        """The resized maps, a band of rows at a time."""
        return (weights @ maps[..., span, :] for span, weights in self.blocks)

    def of_columns(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[..., span] @ weights.T for span, weights in self.blocks], dim=-1)
