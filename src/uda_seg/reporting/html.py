"""One self-contained page about a run, a sweep or a pipeline."""

import io
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from uda_seg.errors import UserError
from uda_seg.files import write_text
from uda_seg.reporting.class_table import ClassTable
from uda_seg.reporting.comparison import Group, Run, differing_keys, groups
from uda_seg.reporting.figures import plain
from uda_seg.reporting.pages import data_url, picture_url, render
from uda_seg.store.outputs import OutputFolder, claim_file
from uda_seg.store.run_folder import RunFolder

CURVES = ("score/", "loss/", "pseudo_labels/", "prior/", "schedule/", "speed/")
COLOURS = list(map(to_hex, TABLEAU_COLORS))
MOST_POINTS = 400
TABLES = {".csv": ClassTable.as_csv, ".tex": ClassTable.as_latex}
Curve = tuple[list[float], list[float]]


def write_report(runs: str | Path, output: str | Path, overwrite: bool = False) -> ClassTable:
    """Writes the page, and beside it the table that it returns, as .csv and .tex."""
    page, folders = Path(output), RunFolder.find(runs)
    if page.suffix in TABLES:
        raise UserError(f"output={page} names the page, and the tables are written beside it. End it in .html.")
    inputs = [path for folder in folders for path in folder.own_files()]
    claim_file(page, overwrite, inputs)
    beside = OutputFolder(page.parent)
    beside.claim([page.stem + extension for extension in TABLES], overwrite)
    root = Path(runs).resolve()
    found = [Run.read(_name(folder.path.resolve(), root), folder) for folder in folders]
    grouped = groups(found)
    write_text(page, _page(root.name, found, grouped))
    table = ClassTable.of(grouped)
    for extension, write in TABLES.items():
        beside.write_text(page.stem + extension, write(table))
    return table


def _name(run: Path, root: Path) -> str:
    return root.name if run == root else os.path.relpath(run, root)


def _page(title: str, found: Sequence[Run], grouped: Sequence[Group]) -> str:
    colours = {run.name: COLOURS[index % len(COLOURS)] for index, group in enumerate(grouped) for run in group.runs}
    scores = {run.name: run.metrics if run.miou is not None else run.metrics.get("source") for run in found}
    return render(
        "report.html.jinja",
        title=title,
        runs=found,
        groups=grouped,
        colours=colours,
        keys=differing_keys([run.settings for run in found]),
        scores={name: metrics for name, metrics in scores.items() if metrics},
        classes=list(dict.fromkeys(name for metrics in scores.values() if metrics for name in metrics["iou"])),
        against_beta=_against_beta(grouped),
        curves={name: _plot(name, lines, colours) for name, lines in _curves(found).items()},
        pictures={
            run.name: _picture(path) for run in found if (path := run.folder.pictures / "predictions.png").exists()
        },
    )


def _curves(runs: Sequence[Run]) -> dict[str, dict[str, Curve]]:
    """By metric and run: the steps and the values."""
    curves: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for run in runs:
        for row in run.folder.read_history():
            for name in filter(lambda name: name.startswith(CURVES), row):
                curves[name][run.name][0].append(row["step"])
                curves[name][run.name][1].append(row[name])
    return {name: curves[name] for prefix in CURVES for name in sorted(curves) if name.startswith(prefix)}


def _plot(name: str, lines: Mapping[str, Curve], colours: Mapping[str, str]) -> str:
    figure = Figure((3.6, 2.4))
    axes = figure.add_axes((0.19, 0.18, 0.77, 0.68), xlabel="step")
    axes.set_title(plain(name), fontsize=10)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for run, (steps, values) in lines.items():
        every = len(steps) // MOST_POINTS + 1
        axes.plot(
            steps[::every],
            values[::every],
            color=colours[run],
            lw=1.2,
            marker="o" if len(steps) < 8 else None,
            ms=3,
        )
    return _svg(figure)


def _against_beta(grouped: Sequence[Group]) -> str | None:
    """Each group's mean and spread. Groups are joined by a line where only β sets them apart."""
    scored = sorted(
        (group for group in grouped if group.scores and group.runs[0].beta is not None),
        key=lambda group: group.runs[0].beta or 0,
    )
    if len({group.runs[0].beta for group in scored}) < 2:
        return None
    figure = Figure((5, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel="β", ylabel="mIoU")
    points = [(group.runs[0].beta or 0, group.mean or 0) for group in scored]
    if set(differing_keys([group.runs[0].settings for group in scored])) <= {"beta.value", "seed"}:
        axes.plot(*zip(*points, strict=True), color="#bbbbbb")
    for group, point in zip(scored, points, strict=True):
        axes.errorbar(*point, group.spread, fmt="o", capsize=4, color=COLOURS[grouped.index(group) % len(COLOURS)])
    return _svg(figure)


def _svg(figure: Figure) -> str:
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := io.BytesIO(), format="svg")
    return data_url("svg+xml", buffer)


def _picture(path: Path) -> str:
    with Image.open(path) as image:
        return picture_url(image)
