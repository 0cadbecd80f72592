"""What a run was made from: a fingerprint of its data, and of the files that it starts from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from uda_seg.config.checking import entries
from uda_seg.config.schema import SCHEMA, TrainConfig
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.fingerprint import content_of, fingerprint
from uda_seg.errors import UserError, abridge
from uda_seg.files import digest
from uda_seg.store.checkpoint import locate

# Each role's digests: of its samples by `FOLDER NUMBER/NAME`, or, under `inputs`, of a key's file.
Provenance = dict[str, dict[str, str]]
TRAINED_ON = {"source": "source", "held_back": "source", "target": "target", "labelled": "labelled"}  # their sections
UNREADABLE = ""  # stands for a file that stopped the run, and so may be mended or removed
WHOLE_UP_TO = 2**31  # word vectors may be larger, and are then sampled


def provenance(config: TrainConfig, data: AdaptationDataModule) -> Provenance:
    return data_fingerprints(data, config.reads_target) | {"inputs": input_digests(config)}


def data_fingerprints(data: AdaptationDataModule, with_target: bool) -> Provenance:
    found = {
        "source": fingerprint(data.source_pool.groups),
        "held_back": fingerprint([held for _, held in data.source_split]),
        "validation": fingerprint([data.validation.samples]),
    }
    if with_target:
        found["target"] = fingerprint(data.target_pool.groups)
    if data.labelled_pool:
        found["labelled"] = fingerprint(data.labelled_pool.groups)
    return found


def input_digests(config: TrainConfig) -> dict[str, str]:
    return {key: _content(path) for key, path in input_files(config)}


def input_files(config: TrainConfig) -> Iterator[tuple[str, Path]]:
    """The weights, pseudo-labels and other files that exist and that a key names, but for the domains'."""
    for name, key, value, *_ in entries(SCHEMA, config.plain()):
        is_place = name.partition(".")[0] in (*TRAINED_ON.values(), "data_root", "run_dir", "cache")
        if key.is_path and not is_place and isinstance(value, str) and Path(value).exists():
            yield name, locate(value) if locate(value).exists() else Path(value)


def differences(before: Provenance, now: Provenance, config: TrainConfig) -> list[str]:
    """What has changed that the weights depend on. Excluded files do not count, nor inputs that are gone."""
    found = [
        f"  {key} names other content"
        for key, content in now["inputs"].items()
        if before.get("inputs", {}).get(key, content) != content
    ]
    for section in sorted(before.keys() & now.keys() & set(TRAINED_ON.values())):
        old, new = _samples(before, section), _samples(now, section)
        kinds = {
            "added": [name for name in new if name not in old],
            "changed": [name for name in new if old.get(name, UNREADABLE) not in (UNREADABLE, new[name])],
            "removed": [name for name in _missing(before, now, section) if not _is_excluded(config, section, name)],
        }
        for kind, names in kinds.items():
            if names:
                found.append(f"  {section}: {kind} {abridge([name.partition('/')[2] for name in names], 3)}")
    return found


def newly_excluded(before: Provenance, now: Provenance, config: TrainConfig) -> list[str]:
    """The images that were used then and are excluded now, though nothing is wrong with their files."""
    sound = []
    for section in dict.fromkeys(TRAINED_ON.values()):
        if not (names := set(_missing(before, now, section))):
            continue
        domain = getattr(config, section).build(exclude=None)
        listings = domain.list_unlabelled() if section == "target" else domain.list_labelled()
        for group, listing in enumerate(listings):
            for sample in (each for each in listing.samples if f"{group}/{each.name}" in names):
                with suppress(UserError):
                    domain.read_image(sample)
                    if sample.label:
                        domain.read_labels(sample, domain.mapper(domain.classes(config.classes)))
                    sound.append(sample.image)
    return sound


def _missing(before: Provenance, now: Provenance, section: str) -> list[str]:
    """The samples that could be read then, and are not used now."""
    new = _samples(now, section)
    return [name for name, content in _samples(before, section).items() if content and name not in new]


def continued(before: Provenance, now: Provenance) -> Provenance:
    """The record of a resumed run: all that it has used at any time, and what it is scored on now."""
    roles = {role: before.get(role, {}) | now.get(role, {}) for role in before.keys() | now.keys()}
    return roles | {"validation": now["validation"]}


def without_unreadable(record: Provenance, message: str) -> Provenance:
    """Frees the samples that an error names, by the stem that an image shares with its mask."""

    def is_named(name: str) -> bool:
        return f"/{Path(name.partition('/')[2]).with_suffix('')}" in message

    return record | {
        role: {name: UNREADABLE if is_named(name) else content for name, content in record[role].items()}
        for role in TRAINED_ON.keys() & record.keys()
    }


def digests(record: Provenance) -> dict[str, str]:
    """One digest for each role, and for each input."""
    roles = {role: digest(sorted(each.items())) for role, each in record.items() if role != "inputs"}
    return roles | record["inputs"]


def _samples(record: Mapping[str, dict[str, str]], section: str) -> dict[str, str]:
    roles = [role for role, own in TRAINED_ON.items() if own == section]
    return {name: content for role in roles for name, content in record.get(role, {}).items()}


def _is_excluded(config: TrainConfig, section: str, name: str) -> bool:
    part = getattr(config, section)
    return bool(part and part.exclude and part.build(size=None).excludes(name.partition("/")[2]))


def _content(path: Path) -> str:
    if path.is_dir():  # pseudo-labels, of which there may be gigabytes
        files = sorted(each for each in path.glob("[0-9]*/**/*") if each.is_file())
        return digest([(str(each.relative_to(path)), content_of(str(each))) for each in files])
    return digest(content_of(str(path), whole=path.stat().st_size <= WHOLE_UP_TO))
