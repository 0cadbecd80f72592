"""Reads every image and mask, and lists all that is wrong. It takes the keys of `train`.

  uda-seg check experiment=folders source.images=sim/rgb source.labels=sim/masks target.images=real/rgb
  uda-seg check experiment=dap_gta data_root=DIR

It prints sizes, class shares and a label_map, and writes a contact sheet into run_dir (default: a new folder).
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError
from uda_seg.keys import Supplied

if TYPE_CHECKING:
    from uda_seg.analysis.checking import Findings


@command
def check(*, train_keys: Supplied[Request]) -> Findings:
    """Prints and returns what it finds, and raises if there are faults."""
    import numpy as np

    from uda_seg.analysis.checking import check_data
    from uda_seg.config.training import training_config
    from uda_seg.hardware import default_device
    from uda_seg.reporting.findings import contact_sheet, findings_text
    from uda_seg.store.outputs import OutputFolder
    from uda_seg.store.run_folder import new_run_dir
    from uda_seg.training.sizing import resolve_auto

    config = resolve_auto(training_config(train_keys), default_device())
    output, picture = OutputFolder(config.run_dir or new_run_dir("check")), "contact_sheet.png"
    output.claim([picture], config.overwrite)
    source, target = config.source.build(), config.target.build()
    labelled = config.labelled.build() if config.labelled else None
    findings = check_data(source, target, config.classes, labelled, trains_on_target=config.reads_target)
    print(findings_text(findings))
    beta = config.beta.build()(0.5, np.random.default_rng(config.seed)) if config.beta else None  # halfway
    if sheet := contact_sheet(findings, beta):
        with output.open(picture) as file:
            sheet.save(file, "PNG")
        print(f"\nThe contact sheet is {output.path / picture}")
    if faults := findings.faults:
        raise UserError("\n- ".join([f"The data has {len(faults)} fault{'s' * (len(faults) > 1)}.", *faults]))
    print("No faults.")
    return findings


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("check", __doc__, check, arguments, prints=False)


if __name__ == "__main__":
    sys.exit(main())
