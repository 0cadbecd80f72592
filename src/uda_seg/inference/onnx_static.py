"""The ONNX graph for one size of image, in operators that every runtime has.

Few runtimes can resize with antialiasing, but at a known size any resize is a product with constant matrices.
"""

import onnx
import torch
from torch import Tensor, nn

from uda_seg.data.formats.images import Size, working_size
from uda_seg.inference.onnx_tools import fold_constants, traced, unshare_matrices
from uda_seg.inference.predictor import Member
from uda_seg.ops.banded import antialiasing, interpolating

ENLARGED_COLUMNS = 128  # in a block, which reads far fewer than it gives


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
        resample, align_corners = member.framing.resample, member.model.align_corners
        self.shrink_rows = antialiasing(shape[0], self.working[0], resample)
        self.shrink_columns = antialiasing(shape[1], self.working[1], resample)
        self.enlarge_rows = interpolating(grid[0], shape[0], align_corners)
        self.enlarge_columns = interpolating(grid[1], shape[1], align_corners, ENLARGED_COLUMNS)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = images.float()
        if self.working != self.shape:
            pixels = torch.cat(list(self.shrink_rows.of_rows(pixels)), dim=2)
            pixels = self.shrink_columns.of_columns(pixels).clamp(0, 255)
        wide = self.enlarge_columns.of_columns(self.member(pixels))
        # An arg-max is the fastest over the last axis, and on a band that is still in the cache.
        rows = wide.permute(0, 2, 3, 1).flatten(2)
        bands = [band.reshape(1, -1, self.shape[1], self.classes) for band in self.enlarge_rows.of_rows(rows)]
        classes = torch.cat([band.argmax(3) for band in bands], dim=1)
        if not self.probabilities:
            return (classes,)
        scores = torch.cat(bands, dim=1).permute(0, 3, 1, 2)
        return classes, scores.softmax(1) if self.member.framing.upsample == "logits" else scores
