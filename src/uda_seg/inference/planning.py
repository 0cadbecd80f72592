"""What `predict` reads, and under which names it writes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.images import EXTENSIONS, UNREAD_EXTENSIONS, count_frames, read_header
from uda_seg.data.formats.video import is_video
from uda_seg.data.listing import File, find_files
from uda_seg.errors import UserError
from uda_seg.inference.writers import FOLDERS
from uda_seg.keys import Paths


class Input(NamedTuple):
    """An image, a video, or a TIFF of several pages."""

    path: Path
    name: str  # of its results, or of the folder of its frames' results
    size: Size
    frames: int
    is_deep: bool

    @classmethod
    def of(cls, path: Path, name: str) -> Input:
        header = read_header(path)
        return cls(path, name, header.size, count_frames(path), header.is_deep)

    @property
    def is_sequence(self) -> bool:
        return self.frames > 1 or is_video(self.path)

    def frame_name(self, index: int) -> str:
        return f"{self.name}/{index:06d}" if self.is_sequence else self.name


def list_files(input: Paths, output: Path) -> list[File]:
    """The files below each input, without earlier results. Several folders keep their own names in front."""
    roots = list(dict.fromkeys(map(Path, [input] if isinstance(input, str | Path) else input)))
    if not roots:
        raise UserError("input is empty. Give an image, a video or a folder.")
    files = []
    for root, prefix in zip(roots, _prefixes(roots), strict=True):
        if not root.exists():
            raise UserError(f"input={root} does not exist. Give an image, a video or a folder.")
        found = _find(root, output) if root.is_dir() else [File(root.name, str(root), 0)]
        if not found:
            raise UserError(f"{root} holds no images or videos. Correct the input.")
        files += [file._replace(name=(prefix / file.name).as_posix()) for file in found]
    return files


def _find(root: Path, output: Path) -> list[File]:
    results = [(output / name).resolve() for name in FOLDERS]
    results = [folder for folder in results if not root.resolve().is_relative_to(folder)]
    files = find_files(root, skip=results)
    readable = {file.stem for file in files if file.extension in EXTENSIONS}
    # A format that is not read is listed, to be named, unless a readable copy lies beside it.
    unread = {file for file in files if file.extension in UNREAD_EXTENSIONS and file.stem not in readable}
    return [file for file in files if file.extension in EXTENSIONS or is_video(file.name) or file in unread]


def _prefixes(roots: list[Path]) -> list[Path]:
    """For each input, as few of its last folders as tell it from the others."""
    parts = [root.resolve().parts[1:] for root in roots]
    depths = range(1, max(map(len, parts)) + 1)
    depth = next((depth for depth in depths if len({each[-depth:] for each in parts}) == len(set(parts))), 1)
    tails = [Path(*each[-depth:]) if len(roots) > 1 else Path() for each in parts]
    return [tail if root.is_dir() else tail.parent for root, tail in zip(roots, tails, strict=True)]


def distinct_names(files: Sequence[File]) -> list[str]:
    """A file's name without its extension, or with it where two would meet, even on a disk that ignores case."""
    stems = Counter(file.stem.casefold() for file in files)
    folders = {str(folder).casefold() for file in files for folder in PurePosixPath(file.name).parents}
    taken, names = set(), []
    for file in files:
        meets_folder = file.stem.casefold() in folders and (is_video(file.name) or ".tif" in file.name.lower())
        name = file.stem if stems[file.stem.casefold()] == 1 and file.stem and not meets_folder else file.name
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names
