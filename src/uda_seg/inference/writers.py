"""The kinds of file that `predict` writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from uda_seg.data.classes import CITYSCAPES, Pixels, cityscapes_ids, palette
from uda_seg.data.formats.arrays import Values, map_strips
from uda_seg.data.overlays import overlay
from uda_seg.errors import UserError, require_choice

OVERLAYS, SUBMISSION = "overlays", "submission"
FOLDERS = ("masks", OVERLAYS, "confidence", "label_ids", SUBMISSION)
SUBMITTED_SUFFIX = "_rgb_anon"  # of the images that are scored, and not of their references by day
LONGEST_JPEG = 65500


class Frame(NamedTuple):
    """One image with its prediction."""

    name: str  # of its files, without their folder and extension
    pixels: Pixels
    labels: Pixels
    confidence: NDArray[np.uint16] | None


class Kind(NamedTuple):
    folder: str
    draw: Callable[[Frame], Image.Image]
    extension: str = ".png"
    needs_confidence: bool = False

    def file(self, name: str) -> str:
        """Where an image's file goes. A submission is flat."""
        name = PurePosixPath(name).name if self.folder.startswith(SUBMISSION) else name
        return f"{self.folder}/{name}{self.extension}"

    def write(self, frame: Frame, file: BinaryIO) -> None:
        if self.extension == ".jpg":
            self.draw(frame).save(file, "JPEG", quality=90)
        else:
            self.draw(frame).save(file, "PNG", compress_level=1)


def kinds_of(
    classes: Sequence[str], overlays: bool, confidence: bool, label_ids: bool, submission: str | None
) -> list[Kind]:
    colours = palette(classes)
    kinds = [Kind("masks", lambda frame: paletted(frame.labels, colours))]
    if overlays:
        kinds.append(Kind(OVERLAYS, lambda frame: overlay(frame.pixels, frame.labels, colours), ".jpg"))
    if confidence:
        kinds.append(Kind("confidence", _confidence, needs_confidence=True))
    if label_ids:
        kinds.append(Kind("label_ids", partial(_renumbered, cityscapes_ids(classes))))
    return kinds + (_submission(submission, classes) if submission else [])


def paletted(labels: Pixels, colours: Pixels) -> Image.Image:
    """An image of the class indices themselves, which shows in their colours."""
    image = Image.fromarray(labels)
    image.putpalette(colours.tobytes())
    return image


def _submission(server: str, classes: Sequence[str]) -> list[Kind]:
    """Both servers take Cityscapes' train ids. Dark Zurich's also wants confidences, and a copy with invalid pixels."""
    require_choice("submission", server, ["acdc", "dark_zurich"])
    if unknown := [name for name in classes if name not in CITYSCAPES]:
        raise UserError(f"{server} has no id for the class '{unknown[0]}'. Leave out submission={server}.")
    train_ids = partial(_renumbered, np.array([list(CITYSCAPES).index(name) for name in classes], np.uint8))
    kinds = [Kind(f"{SUBMISSION}/labelTrainIds", train_ids)]
    if server == "dark_zurich":
        kinds.append(Kind(f"{SUBMISSION}/labelTrainIds_invalid", train_ids))
        kinds.append(Kind(f"{SUBMISSION}/confidence", partial(_confidence, deep=True), needs_confidence=True))
    return kinds


def _renumbered(ids: Pixels, frame: Frame) -> Image.Image:
    return Image.fromarray(map_strips(ids.take, frame.labels, np.uint8))


def in_16_bits(confidence: Values) -> NDArray[np.uint16]:
    """Half the memory of floats, and as fine as any file that is written."""
    return map_strips(lambda shares: np.rint(shares * 65535), confidence, np.uint16)


def _confidence(frame: Frame, deep: bool = False) -> Image.Image:
    levels = frame.confidence
    assert levels is not None
    return Image.fromarray(levels if deep else map_strips(lambda part: np.rint(part / 257), levels, np.uint8))


@contextmanager
def video_writer(file: BinaryIO, rate: Fraction) -> Iterator[Callable[[Image.Image], None]]:
    """A function that appends a picture to an H.264 video, which takes the size of the first."""
    import av

    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate.limit_denominator(1001), {"preset": "veryfast", "crf": "21"})

        def append(picture: Image.Image) -> None:
            even = ImageOps.expand(picture, (0, 0, picture.width % 2, picture.height % 2))  # as players need
            if not stream.codec_context.is_open:
                stream.width, stream.height = even.size
            container.mux(stream.encode(av.VideoFrame.from_image(even)))

        yield append
        container.mux(stream.encode())
