"""Reads every image and mask, and lists all that is wrong. It takes the keys of `train`.

  uda-seg check experiment=folders source.images=sim/rgb source.labels=sim/masks target.images=real/rgb
  uda-seg check experiment=dap_gta data_root=DIR

It prints sizes, class shares and a label_map, and writes a contact sheet into run_dir (default: a new folder).
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError


def run(request: Request) -> None:
    from uda_seg.analysis.checking import check_data
    from uda_seg.config.settings import training_config
    from uda_seg.data.domain import Domain
    from uda_seg.files import refuse_existing
    from uda_seg.hardware import default_device
    from uda_seg.reporting.findings import contact_sheet, findings_text
    from uda_seg.reporting.sheets import save
    from uda_seg.store.run_folder import new_run_dir
    from uda_seg.training.sizing import settle

    config = training_config(request)
    picture = Path(config["run_dir"] or new_run_dir("check"), "contact_sheet.png")
    refuse_existing([picture], config["overwrite"])
    settle(config, default_device())
    findings = check_data(Domain(**config["source"]), Domain(**config["target"]), config["classes"])
    print(findings_text(findings))
    if sheet := contact_sheet(findings, config["beta"].get("value")):
        save(sheet, picture)
        print(f"\nThe contact sheet is {picture}")
    if faults := findings.faults:
        raise UserError("\n- ".join([f"The data has {len(faults)} fault{'s' * (len(faults) > 1)}.", *faults]))
    print("No faults.")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("check", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
