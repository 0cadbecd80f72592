"""Fine-tunes the default run of real pairs on a few target labels, suggested and random, and prints one table.

  python -m benchmarks.few_labels pairs/* day carla --data-root DIR --counts 1 5 20 --draws 3

The true masks stand in for a user's corrections. Scores are on the half of the target that was not on offer.
"""

import contextlib
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

import uda_seg
from uda_seg.data.listing import spread
from uda_seg.files import digest
from uda_seg.store.run_folder import RunFolder

from .adaptation import default_run
from .pairs import QUIET, Halves, halves, mean, pair_keys, pairs_parser, print_with_means, remembered

MOST_OFFERED = 60


@dataclass
class Loop:
    """The commands that a user runs, from one default run."""

    run: Path
    target: Halves
    keys: list[str]

    @property
    def root(self):
        return self.run.with_name(f"few_labels-{self.run.name}")

    @property
    def offered(self):
        return spread(self.target.offered.samples, MOST_OFFERED)

    def before(self):
        def score():
            return uda_seg.evaluate(checkpoint=self.run, target={"val_include": self.target.scored})["miou"]

        return remembered(self.root / "before.json", score)

    def suggested(self, count):
        output, names = self.root / f"suggested_{count}", [sample.name for sample in self.offered]
        if not output.exists():
            with contextlib.redirect_stdout(sys.stderr):
                uda_seg.suggest(checkpoint=self.run, count=count, output=output, target={"include": names})
        return [sample for sample in self.offered if (output / "images" / Path(sample.image).name).exists()]

    def drawn(self, count, seed):
        return random.Random(seed).sample(self.offered, count)

    def finetuned(self, samples):
        """The mIoU after learning the labels of these."""
        folder = self.root / digest(sorted(sample.name for sample in samples), self.keys)[:8]
        images, labels, run = folder / "images", folder / "labels", RunFolder(folder / "run")
        if not run.metrics.exists():
            self.write(samples, images, labels)
            keys = *QUIET, "labelled.label_map=null", "source.hold_back=0", *self.keys
            places = {"checkpoint": self.run, "images": images, "labels": labels, "run_dir": run.path}
            with contextlib.redirect_stdout(sys.stderr):
                uda_seg.finetune(*keys, **places, target={"val_include": self.target.scored})
        return run.read_metrics()["miou"]

    def write(self, samples, images, labels):
        truth = self.target.offered
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(exist_ok=True)
        for sample in samples:
            shutil.copyfile(sample.image, images / Path(sample.image).name)
            mask = truth.mapper(truth.domain.read_mask(sample))
            Image.fromarray(mask).save(labels / f"{Path(sample.image).stem}.png")


def main(arguments=None):
    parser = pairs_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[5], help="of labelled images")
    parser.add_argument("--draws", type=int, default=3, help="of random images, for each count")
    parser.add_argument("--finetune", nargs="*", default=[], help="changes to fine-tuning, as KEY=VALUE")
    options = parser.parse_args(arguments)

    rows = []
    for pair in options.pairs:
        keys = pair_keys(pair, options.data_root)
        loop = Loop(default_run(options.runs / Path(pair).name, keys, options.keys), halves(keys), options.finetune)
        row = [Path(pair).name, loop.before()]
        for count in options.counts:
            row.append(loop.finetuned(loop.suggested(count)))
            row.append(mean(loop.finetuned(loop.drawn(count, seed)) for seed in range(options.draws)))
        rows.append(row)
    titles = [f"{count} {rule}" for count in options.counts for rule in ("suggested", "random")]
    print_with_means(rows, ["default run", *titles])
    return rows


if __name__ == "__main__":
    main()
