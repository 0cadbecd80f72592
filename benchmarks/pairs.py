"""What the benchmarks on real pairs share.

A pair is `day`, `carla`, or a folder that holds {source,target}/{images,labels}, with class indices as labels. Runs are
kept under --runs by a digest of their settings, and none is run twice.
"""

import argparse
import contextlib
import os
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import uda_seg
from uda_seg.config.overrides import Request
from uda_seg.config.recipe import recipe
from uda_seg.config.training import training_config
from uda_seg.data.scored import ScoredImages
from uda_seg.files import digest, read_json, write_json
from uda_seg.hardware import default_device
from uda_seg.reporting.tables import table
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.building import build_data
from uda_seg.training.sizing import resolve_auto

BUILT_IN = ("day", "carla")
QUIET = ("logger=none", "resume=true")  # snapshots stay, as the guard acts at them


def pair_keys(pair, data_root):
    if pair in BUILT_IN:
        return [f"experiment=best_{pair}", f"data_root={data_root}"]
    values = {value for path in Path(pair, "source/labels").iterdir() for value in np.unique(Image.open(path))}
    return [
        "experiment=folders",
        f"source.images={pair}/source/images",
        f"source.labels={pair}/source/labels",
        f"target.images={pair}/target/images",
        f"target.val_labels={pair}/target/labels",
        f"classes=[{','.join(f'class_{index}' for index in range(max(values - {255}) + 1))}]",
    ]


def settled(keys):
    return resolve_auto(training_config(Request([*keys, *QUIET])), default_device())


def folder_of(root, kind, keys):
    return RunFolder(root / f"{kind}-{digest(recipe(settled(keys).plain()))[:8]}")


def finished(folder, keys):
    """The run's mIoU."""
    if not folder.metrics.exists():
        with contextlib.redirect_stdout(sys.stderr):
            uda_seg.fit(*keys, *QUIET, run_dir=folder.path)
    return folder.read_metrics()["miou"]


class Halves(NamedTuple):
    offered: ScoredImages  # may be learned from
    scored: list[str]  # the names of the others


def halves(keys):
    """Every second image of the target, and those between. `carla` is scored on its validation images."""
    config = settled(keys)
    labelled = build_data(config).validation
    scored = [sample.name for sample in labelled.samples]
    if config.target.val_images:
        folders = f"target.val_images={config.target.images}", f"target.val_labels={config.target.images}annot"
        labelled = build_data(settled([*keys, *folders])).validation
    offered = labelled.samples[::2]
    names = {sample.name for sample in offered}
    return Halves(ScoredImages(labelled.domain, offered, labelled.mapper), [n for n in scored if n not in names])


def remembered(path, compute):
    if not path.exists():
        with contextlib.redirect_stdout(sys.stderr):
            write_json(path, compute())
    return read_json(path)


def pairs_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="+", help="folders with {source,target}/{images,labels}, or day and carla")
    parser.add_argument("--data-root", default=os.environ.get("UDA_SEG_DATA", "data"), help="for day and carla")
    parser.add_argument("--runs", type=Path, default=Path("runs/adaptation"), help="where runs are kept and reused")
    parser.add_argument("--keys", nargs="*", default=[], help="changes to the default recipe, as KEY=VALUE")
    return parser


def mean(values):
    values = list(values)
    return None if not values or None in values else statistics.fmean(values)


def print_with_means(rows, titles):
    means = [mean(column) for column in list(zip(*rows, strict=True))[1:]]
    print(table([*rows, ("mean", *means)], ["pair", *titles]))
