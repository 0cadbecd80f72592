"""Files in word2vec's text and binary formats, and GoogleNews's among them."""

import re
from collections.abc import Iterator
from fileinput import hook_compressed
from http.client import HTTPException
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from uda_seg.errors import UserError
from uda_seg.files import cache_folder

GOOGLE_NEWS = "word2vec-google-news-300"
URL = f"https://github.com/piskvorky/gensim-data/releases/download/{GOOGLE_NEWS}/{GOOGLE_NEWS}.gz"
SHA256 = "cdd97c3b73abcd8e1437ad3837b8faf98fc21258f61f031721fe3e2096ed89d9"

type Records = Iterator[tuple[str, NDArray[np.float32]]]


class WordVectors(NamedTuple):
    rows: dict[str, int]  # in the file's order
    vectors: Tensor  # of unit length


def google_news() -> Path:
    path = cache_folder("downloads") / f"{GOOGLE_NEWS}.gz"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(URL, str(path), SHA256)
    except (OSError, HTTPException, RuntimeError) as error:
        raise UserError(
            f"GoogleNews' word vectors (1.7 GB) could not be downloaded: {str(error)[:200]} Run `uda-seg download` "
            "where there is a network, pass prior.path=FILE, or use prior=one_hot."
        ) from error
    return path


def read_vectors(path: Path) -> WordVectors:
    # The format has no mark for binary. Text goes first, as it fails on binary and the reverse may not.
    for records in (_text_records, _binary_records):
        try:
            with hook_compressed(path, "rb") as file:
                count, width = map(int, file.readline().split())
                return _collected(records(file, width), count, width)
        except (ValueError, EOFError, OSError) as error:
            cause = error
    raise UserError(
        f"{path} is not in word2vec's text or binary format ({cause}). Its first line must be 'WORDS DIMENSIONS'."
    )


def _collected(records: Records, count: int, width: int) -> WordVectors:
    """Of a word that is listed twice, the first vector counts."""
    rows: dict[str, int] = {}
    values = np.empty((count, width), np.float32)
    for _ in range(count):
        if not (record := next(records, None)):
            raise EOFError(f"it ends before its {count:,} words")
        word, vector = record
        if word not in rows:
            values[len(rows)] = vector
            rows[word] = len(rows)
    vectors = torch.from_numpy(values[: len(rows)])
    return WordVectors(rows, F.normalize(vectors, out=vectors))


def _text_records(file: IO[bytes], width: int) -> Records:
    for word, *numbers in map(bytes.split, file):
        yield word.decode(), np.array(numbers, np.float32).reshape(width)


def _binary_records(file: IO[bytes], width: int) -> Records:
    record, unread = re.compile(rb"\n*+([^ ]*+) (.{%d})" % (4 * width), re.DOTALL), b""
    while chunk := file.read(2**20):
        unread, end = unread + chunk, 0
        while match := record.match(unread, end):
            yield match[1].decode(), np.frombuffer(match[2], "<f4")
            end = match.end()
        unread = unread[end:]
