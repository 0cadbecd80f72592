"""One self-contained page about a run, a sweep or a pipeline."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from uda_seg.files import refuse_existing, write_text
from uda_seg.reporting.comparison import Group, Run, differing_keys, groups
from uda_seg.reporting.figures import plain
from uda_seg.store.run_folder import RunFolder

CURVES = ("score/", "loss/", "pseudo_labels/", "prior/", "schedule/", "speed/")
COLOURS = (
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#7f7f7f",
    "#bcbd22",
    "#17becf",
)
MOST_POINTS = 400
Curve = tuple[list[float], list[float]]


def write_report(runs: str | Path, output: str | Path, overwrite: bool = False) -> None:
    refuse_existing([Path(output)], overwrite)
    root = Path(runs).resolve()
    found = [
        Run.read(
            str(folder.path.resolve().relative_to(root if folder.path.resolve() != root else root.parent)),
            folder,
        )
        for folder in RunFolder.find(runs)
    ]
    grouped = groups(found)
    colours = {run.name: COLOURS[index % len(COLOURS)] for index, group in enumerate(grouped) for run in group.runs}
    scores = {run.name: run.metrics if run.miou is not None else run.metrics.get("source") for run in found}
    template = (files("uda_seg.reporting") / "report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        title=root.name,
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
    write_text(Path(output), page)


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
    return _data_url("svg+xml", buffer)


def _picture(path: Path) -> str:
    with Image.open(path) as image:
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _data_url("jpeg", buffer)


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
