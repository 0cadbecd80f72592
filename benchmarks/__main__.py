"""Prints a Markdown table of each path beside its baseline. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

import torch

from uda_seg.hardware import choose_precision, describe

from .harness import DEVICE
from .paths import inference, loading, scaling, start_up, swap
from .steps import default_recipe, operators, small_steps, steps

BENCHMARKS = {
    each.__name__: each
    for each in (swap, loading, inference, start_up, scaling, operators, small_steps, steps, default_recipe)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(BENCHMARKS)}")
    chosen = [BENCHMARKS[name] for name in parser.parse_args().names or BENCHMARKS]
    print(f"{describe(DEVICE)}, {choose_precision(DEVICE)}, torch {torch.__version__}\n")
    print("| Path | Baseline | uda_seg | Ratio (range) |\n|---|---|---|---|", flush=True)
    for benchmark in chosen:
        with tempfile.TemporaryDirectory() as root:
            benchmark(Path(root))
