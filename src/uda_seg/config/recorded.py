"""The domains that a checkpoint was trained with, and a user's changes to them, for the commands that read one."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from uda_seg.config.checking import complete, typed
from uda_seg.config.overrides import Request, key_of
from uda_seg.config.schema import TrainConfig
from uda_seg.config.sections import keys_of
from uda_seg.config.training import training_config
from uda_seg.data.classes import CITYSCAPES
from uda_seg.data.domain import Domain
from uda_seg.data.domain_keys import as_paths
from uda_seg.data.listing import Sample, counted, samples_of
from uda_seg.data.scored import ScoredImages
from uda_seg.errors import UnreadKey, UserError
from uda_seg.inference.inputs import require_familiar_sizes, require_scaled
from uda_seg.inference.predictor import Predictor, checkpoint_files
from uda_seg.inference.trained_on import LabelledData
from uda_seg.keys import Paths, SizeKey
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing

Plain = Mapping[str, Any]
FOLDER_KEYS = [name for name, key in keys_of(Domain).items() if key.is_path]
SCORED_AS = {"images": "val_images", "labels": "val_labels", "include": "val_include"}

# The keys that act when a domain is used in each way.
IMAGE_KEYS = {"images", "include", "exclude", "known_bad", "image_prefix", "image_suffix", "intensity", "bands"}
MAP_KEYS = {"label_map", "palette"}
LABEL_KEYS = {
    "labels",
    "label_prefix",
    "label_suffix",
    "label_channel",
    "mask_orientation",
    "ignore_unlisted",
    *MAP_KEYS,
}


def recorded_config(checkpoints: Paths) -> dict[str, Any]:
    """The config of the run that made the first checkpoint. A converted one has none, and is for Cityscapes."""
    content = checkpoint.read(checkpoint_files(checkpoints)[0])
    if "config" in content:
        return dict(content["config"])
    classes = content[checkpoint.KEY]["model"]["classes"]
    if set(classes) <= CITYSCAPES.keys():
        source = "gta5" if len(classes) == len(CITYSCAPES) else "synthia"
        return training_config(Request([f"source={source}", "target=cityscapes"])).plain()
    return training_config(Request(["source.size=null", "target.size=null"])).plain()


class RecordedDomains:
    """A run's domains, with the changes that a command's `request` makes to them.

    Each way of using one refuses the keys that would not act.
    """

    def __init__(self, recorded: Plain, request: Request, data_root: str | Path, **given: Plain) -> None:
        self.recorded, self.request, self.data_root = recorded, request, data_root
        self.given = {role: dict(keys or {}) for role, keys in given.items()}
        is_given = request.value_of("data_root") or os.environ.get("UDA_SEG_DATA")
        has_moved = not Path(recorded["data_root"]).is_dir() and Path(data_root).is_dir()
        self._source_folders: Paths | None = None  # once the source is read
        self.root = str(data_root if is_given or has_moved else recorded["data_root"])

    @classmethod
    def of(cls, checkpoints: Paths, request: Request, data_root: str | Path, **given: Plain) -> Self:
        return cls(recorded_config(checkpoints), request, data_root, **given)

    def section(self, role: str) -> dict[str, Any]:
        """The keys of the domain that the user chose, or else of the recorded one with the user's changes."""
        given, recorded = self.given.get(role, {}), self.recorded[role]
        if self._is_chosen(role):
            return dict(given)
        section = {**recorded, **{key: self._moved(recorded.get(key)) for key in FOLDER_KEYS}}
        if not given.keys() & set(FOLDER_KEYS):
            return section | given
        if recorded.get("ignore_unlisted"):
            return {"label_map": None} | given  # the user's folders are not laid out as the built-in data set is
        return section | {"reader_version": 2} | given  # and no earlier release has read them

    def domain(self, role: str, **changes: Any) -> Domain:
        """To list and read at its native size."""
        key = keys_of(TrainConfig)[role]
        domain: Domain = typed(key, complete(key, self.section(role) | changes, role), role).build(size=None)
        return domain

    def framing_keys(self, size: SizeKey = "auto") -> dict[str, Any]:
        """What `load` is to change in a checkpoint's framing."""
        target = self.given.get("target", {})
        if "size" in self._own_keys("target"):
            if size != "auto":
                raise UnreadKey("target.size", "It says the same as size. Pass one of them.")
            size = target["size"]
        return {"size": size, "intensity": target.get("intensity"), "bands": target.get("bands")}

    @property
    def has_target_labels(self) -> bool:
        """Whether there are labels to score on. The run's own do not count for other images."""
        own = self._own_keys("target")
        if own & {"labels", "val_labels", "val_images"}:
            return True
        if "images" in own:
            return False
        target = self.domain("target")
        is_optional = target.ignore_unlisted and not any(path.exists() for path in as_paths(target.val_labels))
        return not is_optional and bool(target.list_validation())

    def scored_target(self, predictor: Predictor) -> ScoredImages:
        """Here `target.images` and `target.labels` can only mean the images to score."""
        own, given = self._own_keys("target"), self.given.get("target", {})
        self.require_acting("target", {*IMAGE_KEYS, *LABEL_KEYS, *SCORED_AS.values(), "size"}, "scoring")
        for plain, scored in SCORED_AS.items():
            if {plain, scored} <= own:
                raise UnreadKey(f"target.{plain}", f"Scores are taken on target.{scored}. Pass one of them.")
        if "images" in own and not own & {"labels", "val_labels"}:
            raise UserError("target.images has no labels to score on. Pass target.labels too.")
        changes = {scored: given[plain] for plain, scored in SCORED_AS.items() if plain in own} | {"labels": None}
        if (
            "val_include" not in own | changes.keys()
            and own & {"images", "val_images"}
            and not self._is_chosen("target")
        ):
            changes["val_include"] = None  # which chose among other images
        target = self.domain("target", **changes).with_labels_like(self.domain("source"))
        images = ScoredImages.validation(read_as(target, predictor.framing), predictor.classes)
        if not images.samples:
            raise UserError(
                "The target has no labels to score on. Pass target=NAME, or target.images and target.labels."
            )
        self._require_root_used(target.val_images or target.images, target.val_labels)
        self._require_readable(predictor.framing, images.domain, images.samples)
        images.verify()
        return images

    def unlabelled_target(self, framing: Framing) -> tuple[Domain, list[Sample]]:
        self.require_acting("target", {*IMAGE_KEYS, "label_prefix", "label_suffix", "size"}, "images without labels")
        target = read_as(self.domain("target"), framing)
        if "images" in self._own_keys("target") and "include" not in self.given["target"]:
            target = replace(target, include=None)  # which chose among other images
        samples = samples_of(target.list_unlabelled())
        self._require_root_used(target.images)
        self._require_readable(framing, target, samples)
        return target, samples

    def labelled_source(self, classes: Sequence[str]) -> ScoredImages:
        self.require_acting("source", IMAGE_KEYS | LABEL_KEYS, "reading the source")
        source = self.domain("source")
        self._source_folders = source.images
        return ScoredImages(source, samples_of(source.list_labelled()), source.mapper(classes))

    def means(self) -> Mapping[str, Sequence[str]] | None:
        """The source's, for a command that reads none of its files. Its map acts if the target has none."""
        source = self.domain("source")
        lends_map = self.section("target").get("label_map") is None and not source.ignore_unlisted
        self.require_acting("source", {"means", *(MAP_KEYS if lends_map else ())}, "scoring the target")
        return source.means

    def labelled_data(self, checkpoints: Paths) -> list[LabelledData]:
        """What each of the checkpoints was trained on with labels, by its own record."""
        runs = []
        for content in map(checkpoint.read, checkpoint_files(checkpoints)):
            if config := content.get("config"):
                own = RecordedDomains(config, self.request.only("data_root"), self.data_root)
                prints = [
                    each for role in ("source", "labelled") for each in content.get("data", {}).get(role, {}).values()
                ]
                runs.append(LabelledData(prints, own.domain("source"), config["labelled"] and own.domain("labelled")))
        return runs

    def require_acting(self, role: str, acting: Collection[str], use: str) -> None:
        for key in sorted(self._own_keys(role) - set(acting)):
            raise UnreadKey(f"{role}.{key}", f"It has no effect on {use}. Leave it out.")

    def _is_chosen(self, role: str) -> bool:
        value = self.request.value_of(role)
        return isinstance(value, str) and not value.startswith("{")

    def _own_keys(self, role: str) -> set[str]:
        """Those that the user set, rather than the file of a chosen domain."""
        if not self._is_chosen(role):
            return set(self.given.get(role, {}))
        return {key.split(".")[1] for key in map(key_of, self.request.overrides) if key.startswith(f"{role}.")}

    def _require_readable(self, framing: Framing, target: Domain, samples: Sequence[Sample]) -> None:
        require_familiar(framing, target, samples)
        if "intensity" in self._own_keys("target"):
            require_scaled("target.intensity", framing, [sample.image for sample in samples])

    def _require_root_used(self, *folders: Paths | None) -> None:
        paths = [path for each in (*folders, self._source_folders) for path in as_paths(each)]
        if self.request.value_of("data_root") and not any(path.is_relative_to(self.root) for path in paths):
            raise UnreadKey("data_root", f"{paths[0]} does not follow it. Name the folders, as in target.images=.")

    def _moved(self, folders: Any) -> Any:
        if isinstance(folders, list):
            return [self._moved(folder) for folder in folders]
        if isinstance(folders, str) and Path(folders).is_relative_to(old_root := self.recorded["data_root"]):
            return str(self.root / Path(folders).relative_to(old_root))
        return folders


def read_as(domain: Domain, framing: Framing) -> Domain:
    """The domain, with its values scaled and its bands picked as a model expects."""
    return replace(domain, intensity=framing.intensity, bands=framing.bands)


def describe_images(domain: Domain, samples: Sequence[Sample]) -> str:
    """How many they are and where, and the range that was found for them if the model knew none."""
    place = os.path.commonpath({Path(sample.image).absolute() for sample in samples})
    found = None if domain.intensity or domain.reader_version == 1 else domain.used_intensity
    return f"{counted(len(samples), 'image')} of {place}" + (f", read with intensity={list(found)}" if found else "")


def require_familiar(framing: Framing, domain: Domain, samples: Sequence[Sample]) -> None:
    files = {sample.image: sample for sample in samples}
    sizes = ((name, size) for name, sample in files.items() for size in domain.native_sizes([sample], 1))
    require_familiar_sizes(framing, sizes)
