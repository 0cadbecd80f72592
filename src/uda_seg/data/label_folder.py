"""The labels that a domain finds at one path, in whichever format, joined to their images."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path

from uda_seg.data.domain_keys import DomainKeys
from uda_seg.data.formats import class_table, yolo
from uda_seg.data.formats.annotations import IGNORED_NAME, Annotation, legend_of
from uda_seg.data.formats.coco import read_coco
from uda_seg.data.formats.images import EXTENSIONS
from uda_seg.data.formats.labelme import read_labelme
from uda_seg.data.formats.masks import Legend
from uda_seg.data.image_folder import ImageFolder, count_pages, frames_of, scan
from uda_seg.data.label_map import values_of
from uda_seg.data.listing import File, Listing, Patterns, Sample, counted, empty_files, find_files
from uda_seg.data.lookalikes import LOSSY
from uda_seg.data.pairing import Pairing, pair
from uda_seg.errors import UserError

FORMATS = "masks, a COCO file, or LabelMe's or YOLO's files"


class NoLabels(UserError):
    """A folder holds nothing that labels the images."""


def list_labelled(domain: DomainKeys, images: Path, labels: Path, include: Patterns) -> Listing:
    folder = scan(domain, images, include, labelled=True)
    listing = folder.listing
    if labels.is_dir():
        files = find_files(labels, skip=[images])
    else:
        files = [File(labels.name, str(labels), labels.stat().st_size)]
    for sample in _samples(domain, folder, labels, files):
        try:
            listing.samples += _with_pages(domain, sample, listing)
        except UserError as error:
            listing.faults.append(str(error))
    ignored = {IGNORED_NAME, *map(str, values_of(domain.label_map or {}, IGNORED_NAME))}
    for sample in listing.samples:
        listing.faults += sample.annotation.faults(ignored) if sample.annotation else []

    used = {str(sample.label) for sample in listing.samples}
    listing.passed_over = _passed_over([*listing.passed_over, *files], folder, used)
    return listing


def _passed_over(files: list[File], folder: ImageFolder, labels: set[str]) -> list[File]:
    """The files that are neither images nor labels, nor the names of classes."""
    known = labels | {file.path for file in (*folder.images, *folder.left_out)} | set(folder.listing.unused_labels)
    others = {file.path: file for file in files if file.path not in known}
    return [file for file in others.values() if not file.name.endswith((class_table.NAME, *yolo.NAME_FILES))]


def _samples(domain: DomainKeys, folder: ImageFolder, labels: Path, files: list[File]) -> list[Sample]:
    """Masks come first, since annotations often stay beside the masks that were made from them."""
    stills = [file for file in files if file.extension in EXTENSIONS]
    jsons = [file for file in files if file.extension == ".json"]
    texts = [file for file in files if file.extension == ".txt" and not file.name.endswith(yolo.NAME_FILES)]
    if labels.is_file() and jsons:
        return _from_coco(folder, labels)
    if labels.is_file() and stills and folder.path.is_file():
        return [Sample(image.name, image.path, str(labels)) for image in folder.images]
    if labels.is_file():
        raise UserError(
            f"{labels} is not read as labels, which are {FORMATS}. For YOLO's and for masks, give their folder."
        )

    shared = labels.samefile(folder.path)
    masks = folder.masks if shared else domain.label_affixes.select(stills)
    if masks and not ((jsons or texts) and _are_photographs(masks, folder.images)):
        return _from_masks(domain, folder, labels, masks)
    if (pairing := _pair(domain, folder, labels, jsons)).pairs:
        return _from_labelme(folder, pairing)
    if (pairing := _pair(domain, folder, labels, texts)).pairs:
        return _from_yolo(folder, pairing, labels)
    if len(jsons) == 1:
        return _from_coco(folder, Path(jsons[0].path))
    raise _no_labels(domain, labels, [file for file in files if file.extension not in EXTENSIONS], shared)


def _are_photographs(files: list[File], images: list[File]) -> bool:
    """Whether the pictures beside some annotations are the images that those were drawn on."""
    known = {(file.name, file.size) for file in images}
    copies = [file for file in files if (file.name, file.size) in known]
    return len(copies) > len(files) / 2 or all(file.extension in LOSSY for file in files)


def _no_labels(domain: DomainKeys, labels: Path, files: list[File], shared: bool) -> UserError:
    named = f" named {domain.label_affixes.name('*')}.*" if any(domain.label_affixes) else ""
    message = f"{labels} holds no labels{named} for these images. Labels are {FORMATS}."
    for extension, _ in Counter(file.extension for file in files).most_common(1):
        if extension in (".json", ".txt"):
            message += f" None of its {extension} files is named as an image is. If one is a COCO file, give its path."
        else:
            message += f" Its {extension} files are not read."
    if shared:
        message += " If it holds both images and masks, tell them apart with label_suffix=_mask or label_prefix=."
    return NoLabels(f"{message} {domain.help}".strip())


def _pair(domain: DomainKeys, folder: ImageFolder, labels: Path, files: list[File]) -> Pairing:
    if not (files := domain.label_affixes.select(files)):
        return Pairing()
    return pair(folder.images, files, (domain.image_affixes, domain.label_affixes), labels, folder.left_out)


def _record(folder: ImageFolder, pairing: Pairing) -> None:
    listing = folder.listing
    listing.faults += pairing.faults
    folder.left_out += pairing.left_out
    listing.unused_labels = sorted(file.path for file in pairing.unused)
    listing.notes += [f"{pairing.rule}."] if pairing.rule else []


def _from_masks(domain: DomainKeys, folder: ImageFolder, labels: Path, masks: list[File]) -> list[Sample]:
    pairing = _pair(domain, folder, labels, masks)
    _record(folder, pairing)
    folder.listing.files = [*folder.listing.files, *masks]
    folder.listing.faults += empty_files(mask for _, mask in pairing.pairs)
    legends: dict[str, Legend] = {}
    samples = []
    for image, mask in pairing.pairs:
        if (place := mask.name.rpartition("/")[0]) not in legends:
            tables = (Path(mask.path).parent / class_table.NAME, labels / class_table.NAME)
            table = next((each for each in tables if each.is_file() and domain.reader_version > 1), None)
            legends[place] = class_table.read_class_table(table) if table else ()
        samples.append(Sample(image.name, image.path, mask.path, legend=legends[place]))
    return samples


def _annotated(
    folder: ImageFolder, pairing: Pairing, read: Callable[[Path], Annotation]
) -> Iterator[tuple[File, File, Annotation]]:
    _record(folder, pairing)
    for image, label in pairing.pairs:
        try:
            yield image, label, read(Path(label.path))
        except UserError as error:
            folder.listing.faults.append(str(error))


def _from_labelme(folder: ImageFolder, pairing: Pairing) -> list[Sample]:
    found = list(_annotated(folder, pairing, read_labelme))
    legend = legend_of(sorted({shape.name for *_, annotation in found for shape in annotation.shapes}))
    return [Sample(image.name, image.path, label.path, None, annotation, legend) for image, label, annotation in found]


def _from_yolo(folder: ImageFolder, pairing: Pairing, labels: Path) -> list[Sample]:
    names = yolo.find_names(labels)
    found = list(_annotated(folder, pairing, lambda path: yolo.read_yolo(path, names)))
    shapes = [shape for *_, annotation in found for shape in annotation.shapes]
    if shapes and all(shape.objection for shape in shapes):
        raise UserError(f"{labels} holds boxes alone, and segmentation needs outlines. Export polygons or masks.")
    legend = legend_of(name for _, name in names)
    return [Sample(image.name, image.path, label.path, None, annotation, legend) for image, label, annotation in found]


def _from_coco(folder: ImageFolder, path: Path) -> list[Sample]:
    """Tools record paths from roots of their own, so an image takes the entry whose path ends most like its own."""
    coco, listing = read_coco(path), folder.listing
    by_stem = defaultdict(list)
    for name in coco.images:
        by_stem[_parts(name)[0]].append(name)
    samples, owners = [], dict[str, str]()
    for image in folder.images:
        names = _nearest(image, by_stem.get(_parts(image.name)[0], []))
        if not names:
            listing.faults.append(
                f"{image.path} has no label: {path} does not list it. Add it, or list the image under exclude."
            )
        elif len(names) > 1:
            listing.faults.append(
                f"{image.path} could be {names[0]} or {names[1]} of {path}. Name the images as the file does."
            )
        elif owners.setdefault(names[0], image.path) != image.path:
            listing.faults.append(
                f"{names[0]} of {path} could be {owners[names[0]]} or {image.path}. List one under exclude."
            )
        else:
            samples.append(Sample(image.name, image.path, str(path), None, coco.images[names[0]], coco.legend))
    known = {_parts(file.name)[0] for file in (*folder.images, *folder.left_out)}
    listing.unused_labels = [f"{name} in {path}" for stem in by_stem if stem not in known for name in by_stem[stem]]
    return samples


def _parts(name: str) -> list[str]:
    """A path's stem, and then its folders from the inside out."""
    *folders, base = name.split("/")
    return [base.rpartition(".")[0] or base, *reversed(folders)]


def _nearest(image: File, names: list[str]) -> list[str]:
    if len(names) < 2 or image.name in names:
        return [image.name] if image.name in names else names
    own = _parts(str(Path(image.path).absolute()))

    def likeness(name: str) -> tuple[int, bool]:
        shared = takewhile(lambda parts: parts[0] == parts[1], zip(own, _parts(name), strict=False))
        return len(list(shared)), name.lower().endswith(image.extension)

    best = max(map(likeness, names))
    return [name for name in names if likeness(name) == best]


def _with_pages(domain: DomainKeys, sample: Sample, listing: Listing) -> list[Sample]:
    pages, label_pages = count_pages(domain, sample.image), count_pages(domain, str(sample.label))
    if pages != label_pages:
        raise UserError(
            f"{sample.image} has {counted(pages, 'page')} but {sample.label} labels {label_pages}. "
            "Give each page its mask, or list the image under exclude."
        )
    return frames_of(domain, sample, listing) if pages > 1 else [sample]
