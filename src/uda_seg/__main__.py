"""Unsupervised domain adaptation for semantic segmentation.

  check      find all that is wrong with the data
  train      train one model, or a sweep of them
  pipeline   run a paper's stages in order
  download   fetch weights and word vectors for offline use
  evaluate   score a checkpoint or an ensemble
  suggest    pick the target images to label
  finetune   go on training with a few labelled target images
  compare    tell which of two models is better
  predict    write masks for images and videos
  distill    train a small, fast student of a model
  export     write an ONNX file
  select     flag runs that have gone astray, without labels
  analyze    show how confusable classes overlap
  report     write an HTML page about runs
  convert    import the authors' released weights
  demo       draw two small domains and adapt between them

`uda-seg COMMAND --help` has examples. With your own folders:

  uda-seg train experiment=folders source.images=sim/rgb source.labels=sim/masks \\
      target.images=real/rgb classes=[background,crack]
"""

import argparse
import importlib
import re
import sys


def main() -> int:
    parser = argparse.ArgumentParser(
        "uda-seg", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=re.findall(r"^  (\w+)  ", __doc__, re.MULTILINE), metavar="COMMAND")
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    return int(importlib.import_module(f"uda_seg.{command}").main(sys.argv[2:]))


if __name__ == "__main__":
    sys.exit(main())
