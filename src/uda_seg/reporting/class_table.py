"""Each setting's IoU by class, with its mean and spread over seeds, as CSV and as LaTeX."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from uda_seg.reporting.comparison import Group

LATEX = {each: rf"\{each}" for each in "#$%&_{}"} | {each: f"{{{each}}}" for each in "[]*-"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "\n": " ", "\r": " "}


class Score(NamedTuple):
    mean: float | None
    spread: float | None  # the sample standard deviation

    @classmethod
    def of(cls, values: Sequence[float | None]) -> Score:
        known = [value for value in values if value is not None]
        return cls(statistics.fmean(known) if known else None, statistics.stdev(known) if len(known) > 1 else None)


class Row(NamedTuple):
    setting: str
    runs: int  # that have a score on the target
    scores: list[Score]


class ClassTable(NamedTuple):
    columns: list[str]  # the classes, and then mIoU
    rows: list[Row]

    @classmethod
    def of(cls, groups: Sequence[Group]) -> ClassTable:
        scored = [[run.metrics for run in group.runs if run.miou is not None] for group in groups]
        classes = list(dict.fromkeys(name for runs in scored for metrics in runs for name in metrics["iou"]))
        rows = []
        for group, runs in zip(groups, scored, strict=True):
            by_class = [Score.of([metrics["iou"].get(name) for metrics in runs]) for name in classes]
            rows.append(Row(group.name, len(runs), [*by_class, Score(group.mean, group.spread)]))
        return cls([*classes, "mIoU"], rows)

    def as_csv(self) -> str:
        headers = [f"{name} {part}" for name in self.columns for part in ("mean", "std")]
        writer = csv.writer(text := io.StringIO())
        writer.writerow(map(_csv_text, ["setting", "runs", *headers]))
        for row in self.rows:
            numbers = ["" if value is None else f"{value:.4f}" for score in row.scores for value in score]
            writer.writerow([_csv_text(row.setting), row.runs, *numbers])
        return text.getvalue()

    def as_latex(self) -> str:
        """A tabular that needs no package."""
        lines = [["Setting", "Runs", *map(_latex_text, self.columns)]]
        lines += [[_latex_text(row.setting), str(row.runs), *map(_latex_score, row.scores)] for row in self.rows]
        header, *body = (" & ".join(cells) + r" \\" for cells in lines)
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.columns) + 1)}}}"
        return "\n".join([opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text


def _latex_text(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _latex_score(score: Score) -> str:
    if score.mean is None:
        return "--"
    return f"{score.mean:.1f}" if score.spread is None else rf"{score.mean:.1f} $\pm$ {score.spread:.1f}"
