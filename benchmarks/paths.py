"""Everything but the training step."""

import contextlib
import io
import os
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from PIL import Image

import uda_seg
from uda_seg import analyze, check, evaluate, predict, report
from uda_seg.config.overrides import Request
from uda_seg.config.training import training_config
from uda_seg.data.classes import CITYSCAPES
from uda_seg.inference.labelling import class_balanced_labels
from uda_seg.store import checkpoint
from uda_seg.training.building import build_data

from . import authors
from .harness import DEVICE, draw_frames, scene_scores, show, timings


def swap(root):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    from albumentations import FDA

    size, beta = (512, 1024), 0.05
    pixels = np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
    host = torch.from_numpy(pixels).permute(0, 3, 1, 2).float().contiguous()
    source, target = host.to(DEVICE)
    baselines = {
        "NumPy": partial(authors.swap, *host.numpy(), beta),
        "torch": partial(authors.swap, source, target, beta, torch),
        "albumentations": partial(FDA(beta_limit=(beta, beta), p=1), image=pixels[0], fda_metadata=[pixels[1]]),
    }
    *theirs, ours = timings(*baselines.values(), partial(uda_seg.fourier_transfer, source, target, beta), repeats=7)
    for name, seconds in zip(baselines, theirs, strict=True):
        show(f"Swap at {size[0]}×{size[1]}, β = {beta}, against {name}", seconds, ours, "ms")


def _data(root, shrink):
    sizes = f"source.size=[{720 // shrink},{1280 // shrink}]", f"target.size=[{512 // shrink},{1024 // shrink}]"
    keys = [
        "experiment=dacs_gta",
        f"data_root={root}",
        f"cache.dir={root}",
        "workers=0",
        f"crop={512 // shrink}",
        *sizes,
    ]
    return build_data(training_config(Request(keys)))


def loading(root):
    for shrink in (1, 4):
        data = _data(draw_frames(root / str(shrink), 2, shrink), shrink)

        def theirs(data=data):
            for pool in (data.source_pool, data.target_pool):
                for sample in pool.samples:
                    authors.load_sample(sample.image, sample.label, pool.domain.size, data.crop)

        with _threads(1):
            show(
                f"Loading 2+2 crops from frames {2048 // shrink} wide, per core",
                *timings(theirs, partial(data.stream().batch, 0), repeats=9),
                "ms",
            )


class Canned(uda_seg.Backbone):
    """A network that takes no time, so that only what surrounds it is timed."""

    channels = (19,)

    def __init__(self, pretrained=False):
        super().__init__()
        self.known = {}

    def forward(self, images):
        grid = tuple(side // 8 + 1 for side in images.shape[2:])
        if grid not in self.known:
            self.known[grid] = scene_scores(grid, 0)[None].to(DEVICE)
        return [self.known[grid]]


class Through(uda_seg.Head):
    def __init__(self, channels, classes):
        super().__init__()

    def forward(self, features):
        return features[0], features[0]


def inference(root):
    for shrink, count in ((1, 12), (4, 48)):
        _inference(draw_frames(root / str(shrink), count, shrink), shrink)


def _inference(root, shrink):
    data, parts = _data(root, shrink), [{"kind": f"{__name__}.{name}"} for name in ("Canned", "Through")]
    size, samples, model = (
        data.target.size,
        data.validation.samples,
        uda_seg.Segmenter(list(CITYSCAPES), *parts, align_corners=True),
    )
    checkpoint.write(path := root / "canned.ckpt", checkpoint.weights_only(model, uda_seg.Framing(size)))
    predictor, images, name = (
        uda_seg.load(path),
        root / "cityscapes/leftImg8bit/val",
        f"{len(samples)} frames {2048 // shrink} wide",
    )

    def network(pixels):
        return model.backbone(pixels)[0]

    def label():
        data.cache.usable = False  # the first pass, which decodes
        class_balanced_labels(predictor, data.target_pool, root / "labels")

    rows = {
        "evaluate": (
            partial(authors.evaluate, network, samples, size),
            partial(uda_seg.score, predictor, data.validation),
            partial(_command, evaluate, f"checkpoint={path}", f"data_root={root}"),
        ),
        "predict": (
            partial(authors.predict, network, samples, size, root),
            partial(uda_seg.predict_files, predictor, images, root / "out", overlays=False, overwrite=True),
            partial(
                _command,
                predict,
                f"checkpoint={path}",
                f"input={images}",
                f"output={root}/out",
                "overlays=false",
                "overwrite=true",
            ),
        ),
        "Pseudo-labelling": (partial(authors.pseudo_label, network, samples, size, root), label),
    }
    for row, functions in rows.items():
        theirs, *ours = timings(*functions, repeats=3)
        for interface, seconds in zip(("in Python", "as a command"), ours, strict=False):
            show(f"{row}, {name}, {interface}", theirs, seconds)


def start_up(root):
    """The baseline is the import of torch and lightning, so the target is a ratio above 0.5."""
    draw_frames(root, 24966)
    keys = [
        "experiment=dacs_gta",
        "model.pretrained=false",
        f"data_root={root}",
        f"run_dir={root}/run",
        "overwrite=true",
    ]

    def until_first_step():
        line = [sys.executable, "-m", "uda_seg.train", *keys, f"cache.dir={root}"]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            seen = b""
            while b"step/s" not in seen:  # the progress bar opens as the first step begins
                seen += (more := process.stderr.read1())
                assert more, seen
            process.kill()

    imports = partial(subprocess.run, [sys.executable, "-c", "import torch, lightning"], check=True)
    baseline, first_step = timings(imports, until_first_step, repeats=3)
    show("Importing torch and lightning, against command to first step", baseline, first_step)


def scaling(root):
    """Ten times the data, against once."""
    import onnxruntime

    tasks = {}
    for times in (10, 1):
        data, runs = root / f"data{times}", root / f"runs{times}"
        uda_seg.draw_streets(data, 40 * times)
        keys = ["experiment=demo", f"data_root={data}", "overwrite=true"]
        with contextlib.redirect_stdout(io.StringIO()):
            for seed in range(times):
                uda_seg.fit(
                    *keys,
                    f"run_dir={runs}/{seed}",
                    f"seed={seed}",
                    "trainer.max_steps=2",
                    "logger=none",
                    "trainer.enable_progress_bar=false",
                )
        if times == 10:
            uda_seg.export_onnx(uda_seg.load(runs / "0", "cpu"), root / "model.onnx")
            session = onnxruntime.InferenceSession(root / "model.onnx", providers=["CPUExecutionProvider"])
        image = np.array(Image.open(data / "real/val/0000.png")).transpose(2, 0, 1)
        for name, task in {
            "check": partial(_command, check, *keys, f"run_dir={root}/check"),
            "analyze": partial(
                _command,
                analyze,
                f"checkpoint={runs}/0",
                f"data_root={data}",
                "most_images=400",
                f"output={root}/analysis",
                "overwrite=true",
            ),
            "report": partial(_command, report, f"runs={runs}", f"output={root}/report.html", "overwrite=true"),
            "ONNX inference": partial(session.run, None, {"images": np.stack([image] * 4 * times)}),
        }.items():
            tasks.setdefault(name, []).append(task)
    for name, pair in tasks.items():
        show(f"{name}, on 10x the data (first) against 1x", *timings(*pair, repeats=3))


def _command(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        function(*arguments)


@contextlib.contextmanager
def _threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)
