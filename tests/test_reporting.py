"""What W&B's offline run really holds, the HTML report, and the figures."""

import csv
import html
import json
import os
import re
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest
import torch
from wandb.proto.wandb_internal_pb2 import Record

from uda_seg import fit
from uda_seg.data.synthetic import CLASSES
from uda_seg.reporting.class_table import ClassTable, Row, Score
from uda_seg.reporting.figures import beta_figure, confusion_figure
from uda_seg.store.run_folder import RunFolder

from .helpers import command, interrupt, street_images, tiny

HOSTILE = '<b>&"x"'


def records(path):
    """The records of a .wandb file, which is a LevelDB log: blocks of 32 KB, with a 7-byte header on each piece."""
    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) < 7:
            position += left
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending, position = pending + data[position + 7 : position + 7 + length], position + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def offline_runs(folder):
    """Of each start: the run, the rows of its history, its declared metrics and its exit code."""
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))
        rows = [
            {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in each.history.item}
            for each in found
            if each.HasField("history")
        ]
        run, end = (next(getattr(each, kind) for each in found if each.HasField(kind)) for kind in ("run", "exit"))
        yield run, rows, [each.metric for each in found if each.HasField("metric")], end.exit_code


def test_the_offline_run_holds_the_dashboard(trained):
    [(run, rows, declared, code)] = offline_runs(trained)
    keys = {key for row in rows for key in row}
    wanted = [
        "loss/source",
        "loss/mixed_prior",
        "schedule/lr",
        "schedule/beta",
        "speed/steps_per_second",
        "speed/memory_gb",
    ]
    wanted += [
        "pseudo_labels/confidence",
        "pseudo_label_share/road",
        "prior/spread",
        "target_iou/road",
        "score/confusion_table",
    ]
    wanted += [f"images/{name}.masks.labels" for name in ("source", "restyled", "mixed", "target")]
    assert not [name for name in wanted if not any(key.startswith(name) for key in keys)]
    [final] = [row for row in rows if "score/target_miou" in row]
    assert (final["score/target_miou"], final["trainer/global_step"]) == (RunFolder(trained).read_metrics()["miou"], 60)
    assert any(metric.glob_name == "*" and metric.step_metric == "trainer/global_step" for metric in declared)
    assert code == 0 and "batch_size" in {item.key for item in run.config.update}


def test_a_resumed_run_continues_its_wandb_run(streets, monkeypatch):
    keys = tiny(streets, "run", "logger=wandb", "resume=true", "trainer.log_every_n_steps=1")
    interrupt(monkeypatch, 2, keys)
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 5)  # W&B names its folders by the second
    fit(*keys)
    first, second = offline_runs("run")
    assert second[0].resume, "so that syncing appends it to the first"
    assert first[0].run_id == second[0].run_id and (first[3], second[3]) == (1, 0)
    assert [row["trainer/global_step"] for row in first[1] + second[1] if "loss/source" in row] == [1, 2, 3, 4]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.sdk.wandb_run.Run.log"])
def test_a_failing_wandb_never_ends_a_training(streets, monkeypatch, capsys, broken):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    assert fit(*tiny(streets, "run", "logger=wandb"))["step"] == 4
    assert capsys.readouterr().err.count("W&B failed") == 1


def test_online_without_a_login_stays_offline(streets, monkeypatch):
    monkeypatch.setattr("wandb.login", lambda **_: False)
    fit(*tiny(streets, "run", "logger=wandb", "logger.mode=online"))
    assert len(list(offline_runs("run"))) == 1


@pytest.fixture
def page(streets):
    names = ",".join([f"'{HOSTILE}'", "$a^$", *CLASSES[2:]])
    scores = {
        (beta, seed): fit(
            *tiny(
                streets, f"runs/{beta}_{seed}", f"classes=[{names}]", "method=fda", f"beta.value={beta}", f"seed={seed}"
            )
        )["miou"]
        for beta, seed in [(0.01, 0), (0.01, 1), (0.09, 0)]
    }
    assert command("report", "runs=runs", "output=report.html") == 0
    assert command("report", "runs=runs", "output=report.html") == 1
    return Path("report.html").read_text(), scores


def test_the_report_stands_alone_and_keeps_text_as_text(page):
    text, scores = page
    first, second = scores[0.01, 0], scores[0.01, 1]
    assert f"<td>{(first + second) / 2:.1f}</td><td>{abs(first - second) / 2**0.5:.1f}</td>" in text
    assert "<b>" not in text and HOSTILE in html.unescape(text) and "Score against β" in text
    assert re.findall(r"<tr><td>(seed|beta\.value|run_dir)</td>", text) == ["seed", "beta.value"]
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', text))

    rows = list(csv.DictReader(Path("report.csv").read_text().splitlines()))
    seeds = [RunFolder(f"runs/0.01_{seed}").read_metrics()["iou"][HOSTILE] for seed in (0, 1)]
    wanted = [(seeds[0] + seeds[1]) / 2, abs(seeds[0] - seeds[1]) / 2**0.5]
    assert [float(rows[0][f"{HOSTILE} {part}"]) for part in ("mean", "std")] == pytest.approx(wanted, abs=1e-3)
    assert rows[1]["mIoU std"] == "" and wanted[1] > 0
    assert rf"{wanted[0]:.1f} $\pm$ {wanted[1]:.1f}" in Path("report.tex").read_text()

    assert command("report", "runs=runs", "output=report.html", "overwrite=true") == 0
    Path("report.tex").write_text("my paper")
    assert command("report", "runs=runs", "output=report.html", "overwrite=true") == 1
    assert Path("report.tex").read_text() == "my paper"


def test_names_are_neither_formulas_nor_latex():
    table = ClassTable(["=1+1", r"\input{x} 5%_&"], [Row("[a]", 1, [Score(1.0, None), Score(None, None)])])
    assert next(csv.reader(table.as_csv().splitlines()))[2] == "'=1+1 mean"
    assert r"\textbackslash{}input\{x\} 5\%\_\& \\" in table.as_latex()
    assert r"{[}a{]} & 1 & 1.0 & -- \\" in table.as_latex()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(page, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    line = ["chromium", *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    dom = subprocess.run(
        line, capture_output=True, text=True, timeout=120, check=True, env=os.environ | {"TMPDIR": "/tmp"}
    ).stdout
    assert '<td>&lt;b&gt;&amp;"x"</td>' in dom and "<b>" not in dom


def test_figures(streets):
    figure = beta_figure(*street_images(streets)[:2], betas=[0.05, 0.1])
    assert [patch.get_width() for axes in figure.axes for patch in axes.patches] == [9, 19]
    figure = confusion_figure(torch.tensor([[3, 1], [0, 2]]), ["$a^$", "b"])
    figure.savefig("confusion.png")
    assert [text.get_text() for text in figure.axes[0].texts] == ["75", "25", "100"]
