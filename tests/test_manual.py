"""The manual's commands, the notebooks and the wheel, run as a user would."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from .helpers import config_of

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The default recipe takes minutes, so the manual's runs are cut short.
SHORTENED = {
    "uda-seg train experiment=folders": "model=tiny trainer.max_steps=3 source.size=112",
    "uda-seg finetune": "trainer.max_steps=2",
    "uda-seg distill": "model=tiny trainer.max_steps=2",
}


def shell(script, bin=BIN):
    environment = os.environ | {"PATH": f"{bin}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    result = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def follow(page, bin=BIN):
    """Saves each block that follows a file's name, and runs the other `bash` and `python` blocks."""
    for name, language, code in re.findall(
        r"(?s)(?:^|\n)(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text()
    ):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code)
        elif language == "bash":
            shell(re.sub("|".join(SHORTENED), lambda start: f"{start[0]} {SHORTENED[start[0]]}", code), bin)
        elif language == "python":
            Path("block.py").write_text(code)
            shell("python block.py", bin)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_configs_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        assert (target := page.parent / path if path else page).exists(), path
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", target.read_text()), anchor
    for group, option in re.findall(r"[ `](experiment|pipeline|method|model|source|target)=(\w+)", text):
        assert option == "first" or (ROOT / "conf" / group / f"{option}.yaml").exists()


def test_the_published_rows_commands_compose():
    commands = re.findall(r"`(experiment=[^`]*)`", (ROOT / "docs/papers.md").read_text())
    assert len({repr(config_of(*line.split())) for line in set(commands)}) == len(set(commands)) > 10


@pytest.mark.slow
def test_the_manual_from_the_wheel_in_a_new_environment(tmp_path):
    shell(f"python -m pip wheel --quiet --no-deps --wheel-dir wheels '{ROOT}'")
    venv.create("new", with_pip=False)
    # The dependencies are borrowed, and the package itself comes only from the wheel.
    [packages] = Path("new").glob("lib/*/site-packages")
    shell("python -m pip --python new/bin/python install --quiet --no-deps --no-index wheels/*.whl")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    bin = tmp_path / "new/bin"
    assert shell("python -c 'import uda_seg; print(uda_seg.__file__)'", bin).startswith(str(tmp_path))
    assert (packages / "uda_seg/py.typed").exists()

    follow("own-data.md", bin)
    shutil.copy("real/val/0000.png", "photo.png")
    for page in ("deployment.md", "configuration.md", "extending.md"):
        follow(page, bin)
    assert len(list(Path("predictions/masks").iterdir())) == 25
    assert "loss/mixed_auxiliary" in next(Path("runs/first").glob("*/history.jsonl")).read_text()
    assert "loss/target" in next(Path("runs/second").glob("*/history.jsonl")).read_text()


@pytest.mark.slow
def test_adaptation_wins_in_the_demo():
    source_only, dap = map(float, re.findall(r"([\d.]+) mIoU\n", shell("uda-seg demo run_dir=demo")))
    assert dap > source_only + 20 and Path("demo/predictions.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_draw(path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=900).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
