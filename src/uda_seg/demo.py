"""Draws two small domains of streets, and trains source-only and DAP from one to the other. Nothing is downloaded.

  uda-seg demo
  uda-seg demo run_dir=demo overwrite=true

The keys of `train` reach both runs.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request, Setting
from uda_seg.errors import UserError
from uda_seg.keys import Supplied

METHODS = {"source_only": ["method=source_only"], "dap": ["method=dap", "prior=one_hot"]}
MARK = ".demo"  # in a folder whose data and picture are the demo's


@command
def demo(
    *, run_dir: str | Path | None = None, overwrite: bool = False, train_keys: Supplied[Request]
) -> dict[str, float]:
    """Returns each method's mIoU on the target."""
    from uda_seg.config.training import training_config
    from uda_seg.data.synthetic import draw_streets
    from uda_seg.files import refuse_existing
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.sheets import prediction_sheet, save
    from uda_seg.store.run_folder import RunFolder, new_run_dir
    from uda_seg.training.building import build_data
    from uda_seg.training.run import train

    root = Path(run_dir or new_run_dir("demo"))
    data, picture = root / "data", root / "predictions.png"
    shared = train_keys.plus("experiment=demo", Setting("data_root", data), Setting("overwrite", overwrite))
    configs = {
        name: training_config(shared.plus(*keys, Setting("run_dir", root / name))) for name, keys in METHODS.items()
    }
    baseline = RunFolder(root / "source_only")
    is_own = (root / MARK).exists() or (baseline.holds_run and baseline.read_config()["name"] == "demo")
    if (data.exists() or picture.exists()) and not is_own:
        raise UserError(f"{root} holds a data folder or a picture that is not the demo's. Choose another run_dir.")
    refuse_existing([data, picture], overwrite)
    root.mkdir(parents=True, exist_ok=True)
    (root / MARK).touch()
    draw_streets(data)
    scores = {name: train(config)["miou"] for name, config in configs.items()}
    predictors = {f"{name}: {miou:.1f} mIoU": load(root / name) for name, miou in scores.items()}
    drawn = build_data(configs["dap"])
    save(prediction_sheet(predictors, drawn.validation, source=drawn.source_pool), picture)
    print("\nOn the drawn target:", *predictors, sep="\n  ")
    print(f"The picture is {picture}")
    return scores


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("demo", __doc__, demo, arguments, prints=False)


if __name__ == "__main__":
    sys.exit(main())
