"""The images that a domain finds at one path: without its masks, and with the frames of its clips."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from uda_seg.data.domain_keys import DomainKeys, Folders, as_paths
from uda_seg.data.formats import class_table, images, video
from uda_seg.data.listing import (
    File,
    Listing,
    Patterns,
    Sample,
    as_list,
    counted,
    empty_files,
    find_files,
    matcher,
    spread,
)
from uda_seg.data.lookalikes import masks_among
from uda_seg.errors import UserError

FRAMES_PER_SECOND, FEWEST_FRAMES, MOST_FRAMES = 2, 100, 2000
ADDED_IN_VERSION_2 = {".jpe", ".jfif", ".avif", ".jp2", *video.EXTENSIONS, *images.UNREAD_EXTENSIONS}


@dataclass
class ImageFolder:
    path: Path
    images: list[File]  # those to use
    left_out: list[File]  # images that a key leaves out, and their labels
    masks: list[File]  # those that lie among the images
    listing: Listing  # as yet without samples


def scan(domain: DomainKeys, path: Path, include: Patterns, labelled: bool) -> ImageFolder:
    """Sorts out the files at a path. Videos have no labels, so they count only if it is not `labelled`."""
    if path.is_dir():
        files = find_files(path, skip=domain.label_paths)
    else:
        files = [File(path.name, str(path), path.stat().st_size)]
    pictures = {*images.EXTENSIONS, *images.UNREAD_EXTENSIONS, *(() if labelled else video.EXTENSIONS)}
    pictures -= ADDED_IN_VERSION_2 if domain.reader_version == 1 else set()
    masks = _known_masks(domain, path, files)
    candidates = _without_originals(sorted({file for file in files if file.extension in pictures} - set(masks)))
    named = domain.image_affixes.select(candidates)
    wanted = list(filter(matcher(include), named)) if include else named
    is_bad = matcher([*as_list(domain.exclude), *as_list(domain.known_bad)])
    kept = [file for file in wanted if not is_bad(file)]
    if not kept:
        raise _no_images(domain, path, files, labelled)

    readable = [file for file in kept if file.extension not in images.UNREAD_EXTENSIONS]
    listing = Listing(faults=empty_files(readable), excluded=len(wanted) - len(kept), files=kept)
    listing.passed_over = sorted(set(files) - set(named) - set(masks))
    if unread := sorted(set(kept) - set(readable)):
        others = f" So are {len(unread) - 1} more." * (len(unread) > 1)
        way_out = f"exclude='*{Path(unread[0].name).suffix}' leaves such files out."
        listing.faults.append(f"{images.unread_format(unread[0].path)}{others} {way_out}")
    return ImageFolder(path, readable, sorted(set(candidates) - set(readable)), masks, listing)


def list_unlabelled(domain: DomainKeys, path: Path, include: Patterns) -> Listing:
    folder = scan(domain, path, include, labelled=False)
    listing = folder.listing
    for file in folder.images:
        try:
            listing.samples += frames_of(domain, Sample(file.name, file.path), listing) if file.size else []
        except UserError as error:
            listing.faults.append(str(error))
    if clips := [Path(file.path) for file in folder.images if video.is_video(file.path) and not listing.faults]:
        taken = sum(video.is_video(sample.image) for sample in listing.samples)
        total = sum(video.probe(clip).frames for clip in clips)
        listing.notes.append(
            f"{taken:,} of the {total:,} frames of {counted(len(clips), 'video')} are used, evenly spread."
        )
    if folder.masks:
        listing.notes.append(f"Left out of the images in {path}: {counted(len(folder.masks), 'mask')}.")
    inside = [each for each in domain.label_paths if each.is_dir() and path.resolve() in each.resolve().parents]
    listing.notes += [f"Left out of the images in {path}: the labels in {each}." for each in dict.fromkeys(inside)]
    return listing


def frames_of(domain: DomainKeys, sample: Sample, listing: Listing) -> list[Sample]:
    """A still image as it is, each page of a TIFF, or frames that are spread over a video."""
    if video.is_video(sample.image):
        clip = video.probe(Path(sample.image))
        count = min(max(round(clip.frames / clip.rate * FRAMES_PER_SECOND), FEWEST_FRAMES), MOST_FRAMES)
        numbers = spread(range(clip.frames), count)
    elif (pages := count_pages(domain, sample.image)) > 1:
        numbers = list(range(pages))
    else:
        return [sample]
    frames = [sample._replace(name=f"{sample.name}#{number:06d}", frame=number) for number in numbers]
    is_bad = matcher(domain.exclude)
    kept = [frame for frame in frames if not is_bad(File(frame.name, frame.name, 0))]
    listing.excluded += len(frames) - len(kept)
    return kept


def count_pages(domain: DomainKeys, path: str) -> int:
    has_pages = domain.reader_version > 1 and path.lower().endswith(images.PAGED_EXTENSIONS)
    return images.count_frames(Path(path)) if has_pages else 1


def _known_masks(domain: DomainKeys, path: Path, files: list[File]) -> list[File]:
    """The masks among the files, if a key or a table of classes says that there are any."""
    stills = [file for file in files if file.extension in images.EXTENSIONS]
    holds_labels = _is_among(path, domain.label_paths)
    if domain.label_prefix or domain.label_suffix:
        named = domain.label_affixes.select(stills)
        if holds_labels:
            return named
        if (domain.label_suffix or "").lower() in images.EXTENSIONS:  # which a photograph may have too
            stems = Counter(file.stem for file in stills)
            named = [file for file in named if stems[file.stem] > 1]
        if len(named) < len(stills):
            return named
    if _is_among(path, domain.val_labels) and not _is_among(path, domain.val_images or domain.images):
        return stills if len(stills) == len(files) else masks_among(stills)
    if holds_labels or any(file.name.rpartition("/")[2] == class_table.NAME for file in files):
        if domain.image_prefix or domain.image_suffix:
            return sorted(set(stills) - set(domain.image_affixes.select(stills)))
        return masks_among(stills)
    return []


def _is_among(path: Path, others: Folders) -> bool:
    return any(other.exists() and other.samefile(path) for other in as_paths(others))


def _without_originals(files: list[File]) -> list[File]:
    """A camera's raw file or a HEIC is not missed if a readable copy lies beside it."""
    readable = {file.stem for file in files if file.extension in images.EXTENSIONS}
    return [file for file in files if file.extension not in images.UNREAD_EXTENSIONS or file.stem not in readable]


def _no_images(domain: DomainKeys, path: Path, files: list[File], labelled: bool) -> UserError:
    if labelled and any(video.is_video(file.path) for file in files):
        return UserError(
            f"{path} holds video, and labels pair only with still images. "
            "Save the labelled frames as images, which for a target are its val_images."
        )
    kinds = sorted({file.extension for file in files} - images.EXTENSIONS - video.EXTENSIONS - {""})
    if path.is_file() and kinds:
        return UserError(f"{path} is a {kinds[0]} file, which is not read. Give a folder of images, or a video.")
    named = f" named {domain.image_affixes.name('*')}.*" if any(domain.image_affixes) else ""
    unread = f" Its {', '.join(kinds[:5])} files are not read." if kinds else ""
    return UserError(f"{path} holds no images{named} to use.{unread} Check the path and filters. {domain.help}".strip())
