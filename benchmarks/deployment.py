"""Times `predict` from file to file with the real networks, and their exported graphs: python -m benchmarks.deployment

Weights are random, but batch normalisation and the classifier are fitted to the scene, so that masks
have regions. They still have more edges than real ones, and edges are what enlarging them costs.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import uda_seg
from uda_seg.data.scored import as_batch
from uda_seg.hardware import describe
from uda_seg.inference.onnx_tools import open_session
from uda_seg.ops.resize import nearest
from uda_seg.store import checkpoint

from .harness import scene_scores

CLASSES, SIZE, VIDEO = 10, 336, (720, 1280)
MODELS = {"MobileNetV4": ("mobilenet", {}, 8), "DINOv2-S": ("dinov2_s_detail", {}, 1)}  # with the number of images
INPUTS = {"640×480": (480, 640), "1280×720": VIDEO, "4000×3000": (3000, 4000)}


def scene(size):
    """Pixels (H, W, 3), with enough grain to compress as a photograph does, and their labels (1, H, W)."""
    labels = nearest(scene_scores(VIDEO, 0)[:CLASSES].argmax(0)[None], size)
    rng = np.random.default_rng(0)
    colours = rng.integers(20, 230, (CLASSES, 3), np.uint8)
    return colours[labels[0]] + rng.integers(8, size=(*size, 1), dtype=np.uint8), labels


@torch.no_grad()
def fitted_predictor(name, keys, folder):
    torch.manual_seed(0)
    model = uda_seg.build_model(name, [f"class {index}" for index in range(CLASSES)], pretrained=False, **keys)
    for module in model.modules():
        module.momentum = 1.0
    pixels, labels = scene((SIZE, SIZE * 4 // 3))
    embedding = model(as_batch(pixels)).embedding
    wanted = torch.nn.functional.one_hot(nearest(labels, embedding.shape[2:]).flatten(), CLASSES).float()
    weights = torch.linalg.lstsq(embedding[0].flatten(1).T, 20 * wanted, driver="gelsd").solution
    model.head.classify.weight.copy_(weights.T[..., None, None])
    checkpoint.write(folder / "model.ckpt", checkpoint.weights_only(model, uda_seg.Framing(SIZE)))
    return uda_seg.load(folder / "model.ckpt", "cpu")


def milliseconds(function, clock, repeats):
    seconds = []
    for _ in range(repeats):
        start = clock()
        function()
        seconds.append(clock() - start)
    return 1000 * statistics.median(seconds)


def predict_rows(predictor, folder, count, clock):
    """For each size of JPEG: the network alone, from pixels to a mask, and from file to mask and overlay."""
    member = predictor.members[0]
    for title, size in INPUTS.items():
        pixels, inputs = scene(size)[0], folder / title
        inputs.mkdir()
        for index in range(count):
            Image.fromarray(pixels).save(inputs / f"{index}.jpg", quality=90)
        predictor.predict(pixels)
        network = milliseconds(partial(member, member.fit(as_batch(pixels))), clock, count)
        in_memory = milliseconds(partial(predictor.predict, pixels), clock, count)
        files = milliseconds(partial(uda_seg.predict_files, predictor, inputs, folder / f"{title} out"), clock, 1)
        yield f"`predict`, {title}", network, in_memory, files / count


def export_rows(predictor, folder, count, clock):
    feed = {"images": as_batch(scene(VIDEO)[0]).contiguous().numpy()}
    for title, shape in {"any size": None, "`shape=[720,1280]`": VIDEO}.items():
        uda_seg.export_onnx(predictor, folder / "model.onnx", True, shape=shape, images=[scene((96, 128))[0]])
        run = partial(open_session((folder / "model.onnx").read_bytes()).run, None, feed)
        run()
        yield f"ONNX Runtime, {title}, 1280×720", None, milliseconds(run, clock, 2 * count), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of: {', '.join(MODELS)}")
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU time, on a busy machine")
    parser.add_argument("--no-export", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"{describe(torch.device('cpu'))}, {CLASSES} classes, a working size of {SIZE}, ms per image\n")
    print("| Model | Path | Network | Pixels to mask | File to files |\n|---|---|---|---|---|")
    for title in options.models or MODELS:
        name, keys, count = MODELS[title]
        with tempfile.TemporaryDirectory() as root:
            predictor = fitted_predictor(name, keys, Path(root))
            for rows in [predict_rows] if options.no_export else [predict_rows, export_rows]:
                for path, *numbers in rows(predictor, Path(root), count, clock):
                    cells = ["" if number is None else f"{number:.0f}" for number in numbers]
                    print(f"| {title} | {path} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
