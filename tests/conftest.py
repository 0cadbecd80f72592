import os
import shutil

import pytest
import torch
from hypothesis import settings

from uda_seg import draw_streets, fit

from .helpers import tiny
from .layouts import draw_all

# Both runtimes report to their makers as they are imported, which test files do before any fixture runs.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Keeps the tests out of the user's caches, data and W&B account, and on one thread each."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")))  # noqa: PTH111
        patch.setenv("MPLCONFIGDIR", os.environ.get("MPLCONFIGDIR", os.path.expanduser("~/.cache/matplotlib")))  # noqa: PTH111
        for name in ("XDG_CACHE_HOME", "TMPDIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(home))
        for name in ("UDA_SEG_DATA", "WANDB_API_KEY", "WANDB_MODE"):
            patch.delenv(name, raising=False)
        patch.setattr("tempfile.tempdir", str(home))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    """The demo's data. Tests that change it take `own_streets`."""
    root = tmp_path_factory.mktemp("streets")
    draw_streets(root, count=20)
    return root


@pytest.fixture
def own_streets(streets, tmp_path):
    return shutil.copytree(streets, tmp_path / "streets")


@pytest.fixture(scope="session")
def trained(streets, tmp_path_factory):
    """The folder of a DAP run that is long enough to predict something."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    keys = "method=dap", "prior=one_hot", "trainer.max_steps=60", "crop=[64,64]", "snapshots=2", "logger=wandb"
    fit(*tiny(streets, folder, *keys, "trainer.log_every_n_steps=20", "beta.value=0.01"))
    return folder


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """A data_root with every built-in data set."""
    root = tmp_path_factory.mktemp("downloads")
    draw_all(root)
    return root
