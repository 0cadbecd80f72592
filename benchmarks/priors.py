"""Trains DACS, and DAP with each prior, on the two built-in pairs, and prints one table.

  python -m benchmarks.priors day carla --data-root DIR --vectors FILE --seeds 0 1 2

The overlaps are those of `uda-seg analyze`, on the target.
"""

import statistics
from pathlib import Path

import uda_seg
from uda_seg.reporting.tables import table

from .pairs import finished, folder_of, mean, pairs_parser, remembered

PRIORS = ("none", "one_hot", "word2vec", "random")
CONFUSABLE = [["road", "sidewalk"], ["building", "tree"], ["building", "car"]]


def method_keys(pair, prior, vectors):
    if prior == "none":
        return [f"experiment=dacs_{pair}"]
    words = [f"prior.path={vectors or 'null'}", "prior.aliases={pole:metal}"] if prior == "word2vec" else []
    return [f"experiment=dap_{pair}", f"prior={prior}", *words]


def measure(root, kind, keys):
    """The mIoU, and the overlap of each confusable pair."""
    folder = folder_of(root, kind, keys)
    miou = finished(folder, keys)

    def overlaps():
        places = {"checkpoint": folder.path, "output": folder.path / "analysis", "overwrite": True}
        rows = uda_seg.analyze(**places, pairs=CONFUSABLE, most_images=62)["pairs"]
        return {f"{row['first']}, {row['second']}": row["overlap"] for row in rows if row["domain"] == "target"}

    return miou, *remembered(folder.path / "overlaps.json", overlaps).values()


def main(arguments=None):
    parser = pairs_parser(__doc__)
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS, help="`none` is DACS")
    parser.add_argument("--vectors", type=Path, help="a word2vec file; by default GoogleNews is downloaded")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args(arguments)

    rows = []
    for pair in options.pairs:
        for prior in options.priors:
            keys = [*method_keys(pair, prior, options.vectors), f"data_root={options.data_root}", *options.keys]
            runs = [measure(options.runs / pair, prior, [*keys, f"seed={seed}"]) for seed in options.seeds]
            scores, *overlaps = zip(*runs, strict=True)
            deviation = statistics.stdev(scores) if len(scores) > 1 else None
            rows.append((pair, prior, mean(scores), deviation, *map(mean, overlaps)))
    print(table(rows, ["pair", "prior", "mIoU", "deviation", *map(", ".join, CONFUSABLE)], digits=2))
    return rows


if __name__ == "__main__":
    main()
