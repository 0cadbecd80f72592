"""Distils the default run of real pairs, and prints one table.

  python -m benchmarks.students pairs/* day carla --data-root DIR
  python -m benchmarks.students day --data-root DIR --peer    (needs segmentation-models-pytorch)

The student is offered half of the target, and all models are scored on the other half. The peer is DeepLabV3+ on
MobileNetV2, with the student's sizes, sampling, augmentation, optimiser and Dice loss. It trains on the source alone,
for as much CPU time as all of `distill` took.
"""

import tempfile
import time
from pathlib import Path

import uda_seg
from uda_seg.files import digest
from uda_seg.inference.export import export_cost
from uda_seg.pipelines.distilling import RECIPE
from uda_seg.store.run_folder import RunFolder

from .adaptation import default_run
from .pairs import QUIET, halves, pair_keys, pairs_parser, print_with_means, remembered

VIDEO, TIMED_STEPS = (720, 1280), 25


def distilled(teacher, folder, target, keys):
    start = time.process_time()
    names = {"include": [sample.name for sample in target.offered.samples], "val_include": target.scored}
    result = uda_seg.distill(*QUIET, *keys, checkpoint=teacher, run_dir=folder.path, target=names)
    scores = {name: row["miou"] for name, row in result["distillation"].items()}
    return scores | {"seconds": time.process_time() - start}


def peer(student, folder, data_keys, target, seconds):
    """Its mIoU and steps."""
    config = student.read_config()
    keys = [*data_keys, *QUIET, *(key for key in RECIPE if key.startswith(("optimizer", "sampling", "augment")))]
    keys += [
        "method=source_only",
        "model.frozen=0",
        "model.backbone={kind:benchmarks.peer.Encoder,name:tu-mobilenetv2_100}",
        "model.head={kind:benchmarks.peer.Decoder}",
        "augment.target_scale=[1,1]",
        "optimizer.layer_decay=1",
    ]
    settings = {"crop": config["crop"], "batch_size": 2 * config["batch_size"]}
    settings |= {f"{role}.size": config[role]["size"] for role in ("source", "target")}

    def fit(path, steps, scored):
        start = time.process_time()
        result = uda_seg.fit(*keys, f"trainer.max_steps={steps}", f"run_dir={path}", **settings, **scored)
        return result["miou"], time.process_time() - start

    with tempfile.TemporaryDirectory() as trial:  # the first run fills the cache
        one = {"target.val_include": target.scored[:1]}
        _, short, long = (fit(f"{trial}/{n}", n * TIMED_STEPS, one)[1] for n in (3, 1, 2))
    steps = round(seconds * TIMED_STEPS / (long - short))
    miou, spent = fit(folder.path, steps, {"target.val_include": target.scored})
    return {"peer": miou, "steps": steps, "seconds": spent}


def milliseconds(folder):
    return 1000 * export_cost(uda_seg.load(folder, "cpu"), VIDEO, repeats=15).seconds


def measure(pair, options):
    keys = pair_keys(pair, options.data_root)
    teacher, target = default_run(options.runs / Path(pair).name, keys, options.keys), halves(keys)
    root = teacher.with_name(f"students-{digest(teacher.name, RECIPE, options.distill)[:8]}")
    runs = {"teacher": RunFolder(teacher), "student": RunFolder(root / "student")}
    found = remembered(root / "student.json", lambda: distilled(teacher, runs["student"], target, options.distill))
    row = {"teacher": found["teacher"], "student": found["student"], "gap": found["student"] - found["teacher"]}
    row["core-minutes"] = found["seconds"] / 60
    if options.peer:
        runs["peer"] = RunFolder(root / "peer")
        arguments = runs["student"], runs["peer"], keys, target, found["seconds"]
        row["peer"] = remembered(root / "peer.json", lambda: peer(*arguments))["peer"]
    return row | {f"{name}, ms": milliseconds(run.path) for name, run in runs.items() if options.latency}


def main(arguments=None):
    parser = pairs_parser(__doc__)
    parser.add_argument("--distill", nargs="*", default=[], help="changes to distillation, as KEY=VALUE")
    parser.add_argument("--peer", action="store_true", help="also train DeepLabV3+")
    parser.add_argument("--latency", action="store_true", help="also time each model at 720p in ONNX Runtime")
    options = parser.parse_args(arguments)
    found = {Path(pair).name: measure(pair, options) for pair in options.pairs}
    print_with_means([(name, *row.values()) for name, row in found.items()], next(iter(found.values())))
    return found


if __name__ == "__main__":
    main()
