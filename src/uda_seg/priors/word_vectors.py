"""Class names as word2vec vectors."""

import difflib
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.errors import UserError, require_count
from uda_seg.files import stamp
from uda_seg.keys import Free
from uda_seg.priors.tables import aliased, cached
from uda_seg.priors.word2vec_files import GOOGLE_NEWS, WordVectors, google_news, read_vectors

COMMON_WORDS = 200_000  # files list words by frequency, and suggestions come from the first of them


def word2vec(
    classes: Sequence[str],
    path: Free[str | Path | None] = None,
    aliases: Mapping[str, str] | None = None,
    neighbours: int = 0,
) -> Tensor:
    """A unit vector per class, from a word2vec file (text or binary) or else from GoogleNews.

    A name of several words is looked up as a phrase (`traffic_light`), and otherwise is the mean of its
    words. With `neighbours`, it is widened to the mean of itself and that many of its nearest words.
    """
    require_count("prior.neighbours", neighbours, 0)
    if path is not None and not Path(path).is_file():
        raise UserError(f"prior.path={path} is not a file. Give a word2vec file, or leave it out for GoogleNews.")
    phrases = aliased(classes, aliases)

    def make() -> Tensor:
        vectors = read_vectors(Path(path) if path else google_news())
        rows = [_look_up(vectors, name, phrase, neighbours) for name, phrase in zip(classes, phrases, strict=True)]
        return F.normalize(torch.stack(rows))

    return cached((stamp(Path(path)) if path else GOOGLE_NEWS, phrases, neighbours), make)


def _look_up(known: WordVectors, name: str, phrase: str, neighbours: int) -> Tensor:
    parts = phrase.replace("_", " ").split()
    words = ["_".join(parts)] if "_".join(parts) in known.rows else parts
    for word in words:
        if word not in known.rows:
            near = difflib.get_close_matches(word.lower(), islice(known.rows, COMMON_WORDS), n=3, cutoff=0.4)
            raise UserError(
                f"The word vectors lack '{word}', for the class '{name}'. Near words: {', '.join(near) or 'none'}. "
                f"Give it an alias, as in 'prior.aliases={{{name}:{near[0] if near else 'WORD'}}}'."
            )
    own = [known.rows[word] for word in words]
    vector = F.normalize(known.vectors[own].sum(0), dim=0)
    if not neighbours:
        return vector
    ranked = (known.vectors @ vector).topk(min(neighbours + len(own), len(known.rows))).indices.tolist()
    return vector + known.vectors[[row for row in ranked if row not in own][:neighbours]].sum(0)
