"""One ONNX file that does what `Predictor.predict(images, tile=False)` does."""

import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from uda_seg.data.formats.arrays import Size
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.files import atomic
from uda_seg.inference.inputs import Picture, pixels_of
from uda_seg.inference.onnx_dynamic import dynamic_graph
from uda_seg.inference.onnx_static import static_graph
from uda_seg.inference.onnx_tools import open_session
from uda_seg.inference.predictor import Predictor
from uda_seg.ops.resize import antialiased
from uda_seg.store.outputs import claim_file

LEAST_AGREEMENT = 0.999
NOISE_SIZES = ((480, 640), (301, 227))
LONGEST_TRIED, LONGEST_SHAPE = 2048, 8192


@dataclass(frozen=True)
class Trial:
    """ONNX Runtime against the Predictor, on one image."""

    size: Size
    agreement: float
    seconds: float
    classes: int  # how many were predicted: agreeing on a single one shows little


class Cost(NamedTuple):
    seconds: float  # the median for one image, from its pixels to its full-size mask
    megabytes: float


def export_onnx(
    predictor: Predictor,
    output: str | Path,
    overwrite: bool = False,
    *,
    shape: Sequence[int] | None = None,
    probabilities: bool = False,
    images: Sequence[Picture] = (),
) -> list[Trial]:
    """Writes the file only if ONNX Runtime agrees with the Predictor, which must be on the CPU in float32.

    With `shape` the graph is static, for one image (H, W). It is tried on `images`, or else on smooth noise.
    """
    claim_file(Path(output), overwrite, [image for image in images if isinstance(image, str | Path)])
    size = _checked_shape(shape) if shape is not None else None
    batches = _trial_batches(predictor, images, size)
    content = _graph(predictor, size, probabilities)
    session = open_session(content)
    trials = [_try(session, predictor, batch) for batch in batches]
    if (worst := min(trial.agreement for trial in trials)) < LEAST_AGREEMENT:
        raise UserError(
            f"ONNX Runtime agrees with this model on only {worst:.2%} of pixels, so {output} was not written."
        )
    with atomic(Path(output)) as file:
        file.write(content)
    return trials


def export_cost(predictor: Predictor, shape: Sequence[int], repeats: int = 5) -> Cost:
    """The latency in ONNX Runtime, on as many threads as torch has, and the size of the file for `shape`."""
    size = _checked_shape(shape)
    content = _graph(predictor, size, probabilities=False)
    return Cost(_latency(open_session(content), _noise(size), repeats), len(content) / 1e6)


def _checked_shape(shape: Sequence[int]) -> Size:
    match shape:
        case [int(height), int(width)] if min(shape) >= 16 and max(shape) <= LONGEST_SHAPE:
            return height, width
    raise UserError(f"shape={shape} is not [height,width] with sides from 16 to {LONGEST_SHAPE}, such as [720,1280].")


def _graph(predictor: Predictor, shape: Size | None, probabilities: bool) -> bytes:
    if predictor.passes > 1:
        raise UserError("An ensemble or test-time augmentation cannot be exported as one file. Give one checkpoint.")
    [member] = predictor.members
    if predictor.device.type != "cpu" or member.model.autocast:
        raise UserError("Export needs the model on the CPU in float32. Load it with uda_seg.load(path, 'cpu').")
    model = static_graph(member, shape, probabilities) if shape else dynamic_graph(member, probabilities)
    notes = {key: getattr(member.framing, key) for key in ("size", "tile", "intensity", "bands")}
    notes["classes"] = predictor.classes
    onnx.helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items()})
    return model.SerializeToString()


def _trial_batches(predictor: Predictor, images: Sequence[Picture], shape: Size | None) -> list[Tensor]:
    if not images:
        return [_noise(size) for size in ([shape] if shape else NOISE_SIZES)]
    batches = [as_batch(pixels_of(image, predictor.framing)) for image in images]
    if shape:
        return [antialiased(batch, shape, "bicubic").byte() for batch in batches]
    batches = [batch[..., :LONGEST_TRIED, :LONGEST_TRIED] for batch in batches]
    return [*batches, antialiased(batches[0], NOISE_SIZES[1], "bicubic").byte()]  # so that two sizes are tried


def _noise(size: Size) -> Tensor:
    blobs = torch.rand(1, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    return antialiased(255 * blobs, size, "bilinear").byte()


def _try(session: Any, predictor: Predictor, images: Tensor) -> Trial:
    [classes] = session.run(["classes"], {"images": images.contiguous().numpy()})
    agreement = float(np.mean(classes == predictor.predict(images, tile=False).numpy()))
    size = images.shape[2], images.shape[3]
    return Trial(size, agreement, _latency(session, images, 1, warm=True), len(np.unique(classes)))


def _latency(session: Any, images: Tensor, repeats: int, warm: bool = False) -> float:
    feed, seconds = {"images": images.contiguous().numpy()}, []
    for _ in range(repeats if warm else repeats + 1):
        start = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-repeats:])
