"""The frames of video files, upright: all of them in turn, or any one by its number."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uda_seg.data.formats.arrays import Values
from uda_seg.data.formats.memo import remembered
from uda_seg.errors import UserError

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

EXTENSIONS = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv"}
USUAL_RATE = Fraction(25)
# Their timestamps are guessed, or in the order of decoding, once frames are reordered.
UNTIMED_CONTAINERS = ("avi", "asf", "mpeg")


class Clip(NamedTuple):
    frames: int
    rate: Fraction  # frames per second
    is_deep: bool
    timestamps: tuple[int, ...]  # of each frame; none if the file cannot be searched by them


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in EXTENSIONS


@remembered(2**12)
def probe(path: Path) -> Clip:
    """Counts the frames without decoding them."""
    with _opened(path) as (container, stream):
        times = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
        if not times:
            raise UserError(f"{path} holds no frames. Replace or remove it.")
        known = sorted({time for time in times if time is not None})
        untimed = container.format.name in UNTIMED_CONTAINERS and stream.codec_context.has_b_frames
        timestamps = () if untimed or len(known) < len(times) else tuple(known)
        rate = stream.average_rate or stream.guessed_rate or USUAL_RATE
        return Clip(len(times), Fraction(rate.numerator, rate.denominator), _is_deep(stream), timestamps)


def stream_values(path: Path) -> Iterator[Values]:
    """Each frame in turn. Only a few are in memory at a time."""
    with _opened(path) as (container, stream):
        stream.thread_type, stream.thread_count = "AUTO", 0
        for frame in container.decode(stream):
            yield _upright(frame, stream)


def read_values(path: Path, index: int) -> Values:
    """The frame that `stream_values` yields at `index`."""
    if timestamps := probe(path).timestamps:
        wanted = timestamps[index]
        # A search may land after the frame, in a container without an index.
        for start in (index, max(0, index - 300)):
            with _opened(path) as (container, stream):
                if start:
                    container.seek(timestamps[start], stream=stream)
                reached = (frame for frame in container.decode(stream) if (frame.pts or 0) >= wanted)
                if (frame := next(reached, None)) and (frame.pts == wanted or not start):
                    return _upright(frame, stream)
    with _opened(path) as (container, stream):
        for frame in itertools.islice(container.decode(stream), index, None):
            return _upright(frame, stream)
    raise UserError(f"{path} is cut off before its frame {index}. Copy it again, or remove it.")


def _is_deep(stream: VideoStream) -> bool:
    """Whether these are a sensor's raw values. Deep colour video is graded to its full range."""
    layout = stream.codec_context.format
    return layout is not None and layout.name.startswith("gray1")


def _upright(frame: VideoFrame, stream: VideoStream) -> Values:
    from av.video.reformatter import VideoReformatter

    # PyAV's shared converter keeps threads, for which a loader's forked worker would wait for ever.
    layout = "gray16le" if _is_deep(stream) else "rgb24"
    values = VideoReformatter().reformat(frame, format=layout, threads=1).to_ndarray()
    return np.rot90(values, round(frame.rotation / 90))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    import av

    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise UserError(f"{path} holds no video. Replace or remove it.")
            container.streams.video[0].thread_count = 1
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise UserError(f"{path} cannot be read as a video ({error.strerror}). Replace or remove it.") from error
