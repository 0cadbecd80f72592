"""Predicting images and videos, alone or in trees of folders."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from uda_seg.data.classes import Pixels, palette
from uda_seg.data.formats import video
from uda_seg.data.formats.images import find_intensity, read_frames, read_image
from uda_seg.data.formats.intensity import Intensity
from uda_seg.data.listing import File, find_images
from uda_seg.data.overlays import clear_class, overlay
from uda_seg.data.parallel import read_ahead
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference import writers
from uda_seg.inference.inputs import require_familiar_sizes
from uda_seg.inference.planning import Input, distinct_names, list_files
from uda_seg.inference.predictor import Predictor, Tile
from uda_seg.inference.writers import OVERLAYS, Frame, Kind
from uda_seg.keys import Paths
from uda_seg.store.outputs import OutputFolder

MOST_PIXELS_AHEAD = 30_000_000  # larger images are in memory one at a time


class Written(NamedTuple):
    done: int  # images and frames
    failures: list[str]  # a message for each file that could not be read


def predict_files(
    predictor: Predictor,
    input: Paths,
    output: str | Path,
    *,
    tile: Tile = True,
    overlays: bool = True,
    confidence: bool = False,
    label_ids: bool = False,
    submission: str | None = None,
    overwrite: bool = False,
) -> Written:
    """Writes `masks/` and the other kinds that are asked for below `output`, in the shape of the input's tree.

    Whatever is refused is refused before anything is written.
    """
    kinds = writers.kinds_of(predictor.classes, overlays, confidence, label_ids, submission)
    files = list_files(input, Path(output))
    job = _Job(predictor, OutputFolder(output), kinds, tile)
    inputs = job.survey(_submitted(files) if submission else files)
    job.claim(inputs, overwrite)
    job.predict_images([each for each in inputs if not each.is_sequence])
    for sequence in (each for each in inputs if each.is_sequence):
        try:
            job.predict_sequence(sequence)
        except UserError as error:
            job.failures.append(str(error))
    return Written(job.done, job.failures)


def _submitted(files: list[File]) -> list[File]:
    """The benchmark's own images, whose names the server goes by."""
    scored = [file for file in files if file.stem.endswith(writers.SUBMITTED_SUFFIX)]
    if not scored:
        raise UserError(f"A submission is of images named *{writers.SUBMITTED_SUFFIX}.png. Give their folder as input.")
    [(name, count)] = Counter(Path(file.path).stem for file in scored).most_common(1)
    if count > 1:
        raise UserError(f"The input holds {name} {count} times, and a submission takes it once. Give one test set.")
    return scored


@dataclass
class _Job:
    predictor: Predictor
    folder: OutputFolder
    kinds: list[Kind]
    tile: Tile
    intensity: Intensity = None
    done: int = 0
    failures: list[str] = field(default_factory=list)

    def survey(self, files: list[File]) -> list[Input]:
        """Reads the headers, and finds a range if the model knows none."""
        framing, inputs = self.predictor.framing, []
        for file, name in zip(files, distinct_names(files), strict=True):
            try:
                inputs.append(Input.of(Path(file.path), name))
            except UserError as error:
                self.failures.append(str(error))
        require_familiar_sizes(framing, [(each.path, each.size) for each in inputs])
        deep = [each.path for each in inputs if each.is_deep]
        self.intensity = framing.intensity or find_intensity(deep, framing.bands)
        if self.intensity and not framing.intensity:
            print(f"The run saw only 8-bit images. These are read with intensity={list(self.intensity)}.")
        return inputs

    def claim(self, inputs: list[Input], overwrite: bool) -> None:
        names = []
        for each in inputs:
            names += [kind.file(each.frame_name(index)) for kind in self._kinds(each) for index in range(each.frames)]
            names += filter(None, [self._video_file(each)])
            if max(each.size) > writers.LONGEST_JPEG and self._draws_overlays:
                raise UserError(f"{each.path} is longer than a JPEG can be. Pass overlays=false.")
        self.folder.claim(names, overwrite, [each.path for each in inputs])
        masks = self.folder.path / "masks"
        if masks.is_dir() and not self.folder.names("masks") and find_images(masks):
            raise UserError(f"{masks} holds other masks, which predictions would mix with. Choose another output.")

    def predict_images(self, inputs: list[Input]) -> None:
        def read(each: Input) -> tuple[str, Pixels] | None:
            try:
                return each.name, read_image(each.path, intensity=self.intensity, bands=self.predictor.framing.bands)
            except UserError as error:
                self.failures.append(str(error))
                return None

        in_turn = _mapper(inputs)
        frames = map(self._predict, filter(None, in_turn(read, inputs)))
        self._count(in_turn(partial(self._write, self.kinds), frames), len(inputs), "Predicting")

    def predict_sequence(self, each: Input) -> None:
        """A video or a stack of pages, a frame at a time."""
        stream = read_frames(each.path, intensity=self.intensity, bands=self.predictor.framing.bands)
        names = [each.frame_name(index) for index in range(each.frames)]
        frames: Iterator[Frame] = map(self._predict, zip(names, stream, strict=False))
        with ExitStack() as stack:
            if name := self._video_file(each):
                file = stack.enter_context(self.folder.open(name))
                append = stack.enter_context(writers.video_writer(file, video.probe(each.path).rate))
                frames = self._filmed(frames, append)
            written = _mapper([each])(partial(self._write, self._kinds(each)), frames)
            count = self._count(written, each.frames, each.path.name)
        for kind in self._kinds(each):  # what is left of a longer sequence of this name
            later = (kind.file(each.frame_name(index)) for index in itertools.count(count))
            self.folder.remove(itertools.takewhile(self.folder.digests.__contains__, later))

    def _filmed(self, frames: Iterator[Frame], append: Callable[[Any], None]) -> Iterator[Frame]:
        colours, clear = palette(self.predictor.classes), None
        for frame in frames:
            if clear is None:  # chosen once, so that the video does not flicker
                clear = clear_class(frame.labels, colours)
            append(overlay(frame.pixels, frame.labels, colours, clear))
            yield frame

    def _predict(self, image: tuple[str, Pixels]) -> Frame:
        name, pixels = image
        wanted = any(kind.needs_confidence for kind in self.kinds)
        labels, confidence = self.predictor.segment(as_batch(pixels), self.tile, wanted)
        levels = None if confidence is None else writers.in_16_bits(confidence[0].cpu().numpy())
        return Frame(name, pixels, labels[0].cpu().numpy(), levels)

    def _write(self, kinds: list[Kind], frame: Frame) -> None:
        for kind in kinds:
            with self.folder.open(kind.file(frame.name)) as file:
                kind.write(frame, file)

    def _count(self, written: Iterable[None], total: int, label: str) -> int:
        before = self.done
        for _ in tqdm(written, label, total, leave=False, disable=None, delay=1):
            self.done += 1
        return self.done - before

    def _kinds(self, each: Input) -> list[Kind]:
        """Those that get a file for each frame."""
        return [kind for kind in self.kinds if not (kind.folder == OVERLAYS and video.is_video(each.path))]

    def _video_file(self, each: Input) -> str | None:
        return f"{OVERLAYS}/{each.name}.mp4" if self._draws_overlays and video.is_video(each.path) else None

    @property
    def _draws_overlays(self) -> bool:
        return any(kind.folder == OVERLAYS for kind in self.kinds)


def _mapper(inputs: list[Input]) -> Callable[..., Iterator[Any]]:
    """`map`, on threads beside the network unless the images are too large for that."""
    if any(math.prod(each.size) > MOST_PIXELS_AHEAD for each in inputs):
        return map
    return partial(read_ahead, ahead=2)
