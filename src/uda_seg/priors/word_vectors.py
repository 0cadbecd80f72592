"""Class names as word2vec vectors."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from uda_seg.errors import UserError, require_count
from uda_seg.files import stamp
from uda_seg.keys import Free
from uda_seg.priors.tables import aliased, cached

GOOGLE_NEWS = "word2vec-google-news-300"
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
        vectors = _read(Path(path) if path else _download())
        rows = [_look_up(vectors, name, phrase, neighbours) for name, phrase in zip(classes, phrases, strict=True)]
        return F.normalize(torch.from_numpy(np.stack(rows)))

    return cached((stamp(Path(path)) if path else GOOGLE_NEWS, phrases, neighbours), make)


def _download() -> Path:
    import gensim.downloader

    try:
        return Path(gensim.downloader.load(GOOGLE_NEWS, return_path=True))
    except Exception as error:  # gensim raises a bare Exception for a broken download
        raise UserError(
            f"GoogleNews' word vectors (1.7 GB) could not be downloaded: {str(error)[:200]} Run `uda-seg download` "
            "where there is a network, pass prior.path=FILE, or use prior=one_hot."
        ) from error


def _read(path: Path) -> Any:
    from gensim.models import KeyedVectors

    # The format has no mark for binary. Text goes first, as it fails on binary and the reverse may not.
    for binary in (False, True):
        try:
            return KeyedVectors.load_word2vec_format(str(path), binary=binary)
        except (ValueError, EOFError, OSError) as error:
            cause = error
    raise UserError(
        f"{path} is not in word2vec's text or binary format ({cause}). Its first line must be 'WORDS DIMENSIONS'."
    )


def _look_up(vectors: Any, name: str, phrase: str, neighbours: int) -> NDArray[np.float32]:
    parts = phrase.replace("_", " ").split()
    words = ["_".join(parts)] if "_".join(parts) in vectors else parts
    for word in words:
        if word not in vectors:
            near = difflib.get_close_matches(word.lower(), vectors.index_to_key[:COMMON_WORDS], n=3, cutoff=0.4)
            raise UserError(
                f"The word vectors lack '{word}', for the class '{name}'. Near words: {', '.join(near) or 'none'}. "
                f"Give it an alias, as in 'prior.aliases={{{name}:{near[0] if near else 'WORD'}}}'."
            )
    vector = vectors.get_mean_vector(words, post_normalize=True)
    similar = [word for word, _ in vectors.most_similar(words, topn=neighbours)] if neighbours else []
    return np.asarray(vectors.get_mean_vector([vector, *similar]), np.float32)
