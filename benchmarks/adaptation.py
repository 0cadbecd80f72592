"""Runs the default recipe and its source-only twin on real pairs, and prints one table.

  python -m benchmarks.adaptation pairs/road_cracks pairs/blood_cells day carla --data-root DIR
  python -m benchmarks.adaptation pairs/* --seeds 0 1 --ceiling --keys method.match_colours=0

The two sides share the steps before self-training starts.
"""

import contextlib
import os
import signal
from pathlib import Path
from unittest import mock

import uda_seg
from uda_seg.config.overrides import Setting
from uda_seg.errors import Interrupted
from uda_seg.store import checkpoint
from uda_seg.training.building import build_data, build_method
from uda_seg.training.saving import Checkpointer

from .pairs import QUIET, finished, folder_of, mean, pair_keys, pairs_parser, print_with_means, settled


def shared_steps(root, keys, steps):
    """A run that is stopped after so many steps."""
    folder, start = folder_of(root, f"first_{steps}", keys), Checkpointer.on_train_batch_start

    def stop_in_time(self, trainer, *arguments):
        if trainer.global_step == steps:
            os.kill(os.getpid(), signal.SIGTERM)
        start(self, trainer, *arguments)

    if not folder.last.exists() or checkpoint.read(folder.last)["global_step"] < steps:
        with mock.patch.object(Checkpointer, "on_train_batch_start", stop_in_time), contextlib.suppress(Interrupted):
            finished(folder, keys)
    content = checkpoint.read(folder.last)
    if content["global_step"] < steps:
        raise KeyboardInterrupt
    return content


def branch(shared, folder, keys):
    """Has a run go on from the shared steps. It takes those of their weights that it has a place for."""
    config = settled(keys)
    data = build_data(config)
    method = build_method(config, data, None if config.prior else shared)
    content = {key: value for key, value in shared.items() if key not in ("path", "data")}
    state = {name: shared["state_dict"].get(name, own) for name, own in method.state_dict().items()}
    content |= {"config": config.plain(), "state_dict": state, "callbacks": {}}
    content[checkpoint.KEY] = checkpoint.header(method.model, method.framing)[checkpoint.KEY]
    folder.begin(config.plain(), [folder.unadapted], {})
    if method.has_teacher:
        checkpoint.write(folder.unadapted, checkpoint.weights_only(method.model, method.framing, config=config.plain()))
    checkpoint.write(folder.last, content)


def compare(root, data_keys, keys, sides):
    """The mIoU of the twin and of the recipe."""
    recipe_keys = [*data_keys, *keys]
    twin_keys = [*data_keys, *(key for key in keys if is_shared(key)), "method=source_only"]
    first_keys = [*data_keys, *(key for key in keys if is_shared(key) or key.startswith("method.teacher"))]
    config = settled(recipe_keys)
    start = config.method.teacher.build().labelling_steps(config.trainer.max_steps).start
    # Parts with weights of their own, or a restyled source, set the runs apart from their first step.
    shares_steps = start and not (config.restyles or config.prior or config.method.losses)
    scores = {}
    for side, side_keys in {"twin": twin_keys, "recipe": recipe_keys}.items():
        folder = folder_of(root, side, side_keys)
        if side in sides and shares_steps and not folder.last.exists():
            branch(shared_steps(root, first_keys, start), folder, side_keys)
        scores[side] = finished(folder, side_keys) if side in sides else folder.read_metrics().get("miou")
    return scores["twin"], scores["recipe"]


def default_run(root, data_keys, keys):
    """The folder of the recipe's run with seed 0."""
    data_keys = [*data_keys, "seed=0"]
    compare(root, data_keys, keys, ["recipe"])
    return folder_of(root, "recipe", [*data_keys, *keys]).path


def is_shared(key):
    """Whatever helps without target images, the twin gets too."""
    adapts = key.startswith(("method", "beta", "prior", "guard", "augment.target_scale"))
    return not adapts or key.startswith("method.dice")


def ceiling(root, data_keys):
    """Trained on every second labelled image of the target, and scored on the others."""
    config = settled(data_keys)
    samples, target = build_data(config).validation.samples, config.target
    changes = {
        "images": target.val_images or target.images,
        "labels": target.val_labels,
        "include": [sample.name for sample in samples[::2]],
        "hold_back": 0,
        **{key: getattr(target, key) for key in ("label_map", "label_channel", "ignore_unlisted", "size")},
    }
    keys = [*data_keys, "method=source_only", Setting("source", changes | {"expected_images": None, "ground": None})]
    keys += [Setting("target.val_include", [sample.name for sample in samples[1::2]]), f"target.size={target.size}"]
    folder = folder_of(root, "ceiling", keys)
    settings = {each.key: each.value for each in keys if isinstance(each, Setting)}
    if not folder.metrics.exists():
        uda_seg.fit(*(each for each in keys if isinstance(each, str)), *QUIET, run_dir=folder.path, **settings)
    return folder.read_metrics()["miou"]


def main(arguments=None):
    parser = pairs_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--sides", nargs="*", default=["twin", "recipe"], help="those to train; others are only read")
    parser.add_argument("--ceiling", action="store_true", help="also train on half of the target's labels")
    options = parser.parse_args(arguments)

    rows = []
    for pair in options.pairs:
        root, data_keys = options.runs / Path(pair).name, pair_keys(pair, options.data_root)
        scores = [compare(root, [*data_keys, f"seed={seed}"], options.keys, options.sides) for seed in options.seeds]
        twin, adapted = map(mean, zip(*scores, strict=True))
        gain = None if None in (twin, adapted) else adapted - twin
        top = ceiling(root, [*data_keys, *filter(is_shared, options.keys)]) if options.ceiling else None
        rows.append((Path(pair).name, twin, adapted, gain, top))
    print_with_means(rows, ["source only", "recipe", "gain", "ceiling"])
    return rows


if __name__ == "__main__":
    main()
