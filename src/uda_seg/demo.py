"""Draws two small domains of streets, and trains source-only and DAP from one to the other. Nothing is downloaded.

  uda-seg demo
  uda-seg demo run_dir=demo overwrite=true

The keys of `train` reach both runs.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request, assignment
from uda_seg.files import refuse_existing

METHODS = {"source_only": ["method=source_only"], "dap": ["method=dap", "prior=one_hot"]}


def run(request: Request) -> None:
    from uda_seg.config.compose import compose
    from uda_seg.config.settings import training_config
    from uda_seg.data.synthetic import draw_streets
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.sheets import prediction_sheet, save
    from uda_seg.store.run_folder import new_run_dir
    from uda_seg.training.building import build_data
    from uda_seg.training.run import train

    own = compose("train", request.only("run_dir", "overwrite"))
    root = Path(own["run_dir"] or new_run_dir("demo"))
    refuse_existing([root / "data", root / "predictions.png"], own["overwrite"])
    draw_streets(root / "data")
    shared = request.without("run_dir").plus("experiment=demo", assignment("data_root", root / "data"))
    configs = {
        name: training_config(shared.plus(*keys, assignment("run_dir", root / name))) for name, keys in METHODS.items()
    }
    scores = {name: train(config)["miou"] for name, config in configs.items()}
    predictors = {f"{name}: {miou:.1f} mIoU": load(root / name) for name, miou in scores.items()}
    save(prediction_sheet(predictors, build_data(configs["dap"]).validation), root / "predictions.png")
    print("\nOn the target:", *predictors, sep="\n  ")
    print(f"The picture is {root / 'predictions.png'}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("demo", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
