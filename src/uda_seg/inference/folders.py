"""Predicting a file or a tree of files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from uda_seg.data.classes import Pixels, cityscapes_ids, overlay, palette
from uda_seg.data.formats.images import read_image
from uda_seg.data.formats.masks import write_mask
from uda_seg.data.listing import File, find_images
from uda_seg.data.parallel import read_ahead
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.files import atomic, refuse_existing
from uda_seg.inference.predictor import Prediction, Predictor, Tile

EXTENSIONS = {"masks": ".png", "overlays": ".jpg", "confidence": ".png", "label_ids": ".png"}


def predict_files(
    predictor: Predictor,
    input: str | Path,
    output: str | Path,
    *,
    tile: Tile = True,
    overlays: bool = True,
    confidence: bool = False,
    label_ids: bool = False,
    overwrite: bool = False,
) -> tuple[int, list[str]]:
    """Writes `masks/` and the other kinds that are asked for below `output`, in the shape of the input's tree.

    Returns the number of images done, and a message for each one that could not be read.
    """
    wanted = {"masks": True, "overlays": overlays, "confidence": confidence, "label_ids": label_ids}
    ids = cityscapes_ids(predictor.classes) if label_ids else None
    plan = _plan(Path(input), Path(output), [kind for kind in wanted if wanted[kind]], overwrite)
    colours, failures = palette(predictor.classes), []

    def results() -> Iterator[tuple[dict[str, Path], Pixels, Prediction]]:
        for paths, pixels in zip(plan.values(), read_ahead(_read, list(plan), "Predicting", ahead=2), strict=True):
            if isinstance(pixels, str):
                failures.append(pixels)
            else:
                yield paths, pixels, predictor.segment(as_batch(pixels), tile, confidence)

    done = sum(1 for _ in read_ahead(lambda result: _write(*result, colours, ids), results(), ahead=2))
    return done, failures


def _read(path: Path) -> Pixels | str:
    try:
        return read_image(path)
    except UserError as error:
        return str(error)


def _write(paths: dict[str, Path], pixels: Pixels, prediction: Prediction, colours: Pixels, ids: Pixels | None) -> None:
    labels = prediction.labels[0].cpu().numpy()
    write_mask(paths["masks"], labels, colours)
    if "overlays" in paths:
        with atomic(paths["overlays"]) as file:
            overlay(pixels, labels, colours).save(file, "JPEG", quality=90)
    if prediction.confidence is not None:
        write_mask(paths["confidence"], prediction.confidence[0].mul_(255).round_().byte().cpu().numpy())
    if ids is not None:
        write_mask(paths["label_ids"], ids.take(labels))


def _plan(input: Path, output: Path, kinds: list[str], overwrite: bool) -> dict[Path, dict[str, Path]]:
    """Where each image's results go. Refuses before anything is written."""
    if not input.exists():
        raise UserError(f"input={input} does not exist. Give an image or a folder.")
    files = find_images(input) if input.is_dir() else [File(input.name, str(input), 0)]
    own = [folder for kind in EXTENSIONS if not input.resolve().is_relative_to(folder := (output / kind).resolve())]
    files = [file for file in files if not any(map(Path(file.path).resolve().is_relative_to, own))]
    if not files:
        raise UserError(f"{input} holds no images. Give an image or a folder of them.")
    names = _distinct_names(files)
    plan = {
        Path(file.path): {kind: output / kind / (name + EXTENSIONS[kind]) for kind in kinds}
        for file, name in zip(files, names, strict=True)
    }
    taken = [path for paths in plan.values() for path in paths.values() if path.exists()]
    refuse_existing(taken, overwrite)
    if inputs := {path.resolve() for path in taken} & {path.resolve() for path in plan}:
        raise UserError(f"This would replace the input {min(inputs)}. Choose another output.")
    return plan


def _distinct_names(files: list[File]) -> list[str]:
    """A file's name without its extension, or with it where two would meet, even on a disk that ignores case."""
    stems, taken, names = Counter(file.stem.casefold() for file in files), set(), []
    for file in files:
        name = file.stem if file.stem and stems[file.stem.casefold()] == 1 else file.name
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names
