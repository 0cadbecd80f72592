"""Reads every image and mask, and lists all that is wrong. It takes the keys of `train`.

  uda-seg check experiment=folders source.images=sim/rgb source.labels=sim/masks target.images=real/rgb
  uda-seg check experiment=dap_gta data_root=DIR

It prints sizes, class shares and a label_map, and writes a contact sheet into run_dir (default: a new folder).
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError
from uda_seg.keys import Supplied


@command
def check(*, train_keys: Supplied[Request]) -> str:
    from uda_seg.analysis.checking import check_data
    from uda_seg.config.training import training_config
    from uda_seg.files import refuse_existing
    from uda_seg.hardware import default_device
    from uda_seg.reporting.findings import contact_sheet, findings_text
    from uda_seg.reporting.sheets import save
    from uda_seg.store.run_folder import new_run_dir
    from uda_seg.training.sizing import resolve_auto

    config = resolve_auto(training_config(train_keys), default_device())
    picture = Path(config.run_dir or new_run_dir("check"), "contact_sheet.png")
    refuse_existing([picture], config.overwrite)
    findings = check_data(config.source.build(), config.target.build(), config.classes)
    print(findings_text(findings))
    if sheet := contact_sheet(findings, getattr(config.beta, "value", None)):
        save(sheet, picture)
        print(f"\nThe contact sheet is {picture}")
    if faults := findings.faults:
        raise UserError("\n- ".join([f"The data has {len(faults)} fault{'s' * (len(faults) > 1)}.", *faults]))
    return "No faults."


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("check", __doc__, check, arguments)


if __name__ == "__main__":
    sys.exit(main())
