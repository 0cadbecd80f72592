import gzip
import hashlib
import shutil

import numpy as np
import pytest
import torch

from uda_seg import UserError
from uda_seg.priors import word2vec_files
from uda_seg.priors.tables import random
from uda_seg.priors.text_encoder import text
from uda_seg.priors.word_vectors import word2vec

from .helpers import command
from .layouts import write_vectors

WORDS = ["road", "traffic", "sign", "traffic_light", "light", "metal", "poles", "car"]


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("binary", [False, True])
def test_words_phrases_and_aliases(tmp_path, binary):
    vectors = write_vectors(tmp_path / "vectors", WORDS, binary)
    table = word2vec(["road", "traffic light", "traffic sign", "pole"], "vectors", {"pole": "metal"})
    wanted = [
        vectors["road"],
        vectors["traffic_light"],
        unit(vectors["traffic"]) + unit(vectors["sign"]),
        vectors["metal"],
    ]
    np.testing.assert_allclose(table, [unit(row) for row in wanted], atol=1e-6)


def test_widening_adds_the_nearest_words(tmp_path):
    vectors = {word: unit(row) for word, row in write_vectors(tmp_path / "vectors", WORDS).items()}
    nearest = sorted(vectors.values(), key=lambda row: -row @ vectors["car"])[:3]
    np.testing.assert_allclose(word2vec(["car"], "vectors", neighbours=2)[0], unit(sum(nearest)), atol=1e-6)


def test_a_missing_word_suggests_near_ones_and_an_alias(tmp_path):
    write_vectors(tmp_path / "vectors", WORDS)
    with pytest.raises(UserError, match=r"lack 'pole'.*poles.*prior.aliases=\{pole:poles\}"):
        word2vec(["road", "pole"], "vectors")
    with pytest.raises(UserError, match="Did you mean road"):
        word2vec(["road"], "vectors", {"rode": "car"})


def test_a_changed_file_is_read_again(tmp_path):
    write_vectors(tmp_path / "vectors", WORDS)
    before = word2vec(["road"], "vectors")
    write_vectors(tmp_path / "vectors", WORDS[::-1])
    assert not torch.allclose(before, word2vec(["road"], "vectors"))


def test_google_news_is_downloaded_once(tmp_path, monkeypatch):
    vectors = write_vectors(tmp_path / "news.bin", WORDS, binary=True)
    with (tmp_path / "news.bin").open("rb") as plain, gzip.open("news.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(word2vec_files, "URL", (tmp_path / "news.gz").as_uri())
    with pytest.raises(UserError, match=r"could not be downloaded.*invalid hash"):
        word2vec(["car", "road"])
    monkeypatch.setattr(word2vec_files, "SHA256", hashlib.sha256((tmp_path / "news.gz").read_bytes()).hexdigest())
    assert command("download", "experiment=demo", "method=dap", "classes=[car,road]") == 0
    (tmp_path / "news.gz").unlink()
    np.testing.assert_allclose(word2vec(["car", "road"])[0], unit(vectors["car"]), atol=1e-6)
    np.testing.assert_allclose(word2vec(["sign"])[0], unit(vectors["sign"]), atol=1e-6)


@pytest.mark.parametrize("newline", [b"", b"\n"])
def test_a_long_binary_file_is_read_whole_or_refused(tmp_path, newline):
    """Its numbers hold bytes that are spaces and line ends, and its last word repeats the first."""
    words = [f"wört{index % 2999}" for index in range(3000)]
    values = np.random.default_rng(0).normal(size=(3000, 300)).astype("<f4")
    records = [word.encode() + b" " + row.tobytes() + newline for word, row in zip(words, values, strict=True)]
    (path := tmp_path / "vectors.bin").write_bytes(b"3000 300\n" + b"".join(records))
    rows, vectors = word2vec_files.read_vectors(path)
    assert rows == {word: index for index, word in enumerate(words[:-1])}
    np.testing.assert_allclose(vectors, [unit(row) for row in values[:-1]], atol=1e-6)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"vectors\.bin .* ends before its 3,000 words"):
        word2vec_files.read_vectors(path)


def test_the_random_control_is_repeatable():
    assert torch.equal(random("abc"), random("xyz")) and not torch.equal(random("abc"), random("abc", seed=1))


@pytest.mark.slow
def test_a_text_encoder_puts_like_things_together():
    bicycle, motorcycle, sky = text(["bicycle", "motorcycle", "sky"], "sentence-transformers/all-MiniLM-L6-v2")
    assert bicycle @ motorcycle > bicycle @ sky + 0.15


@pytest.mark.slow
def test_an_image_text_model_gives_its_projected_embedding(tmp_path):
    from transformers import AutoTokenizer, CLIPConfig, CLIPModel

    tokenizer = AutoTokenizer.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", model_input_names=["input_ids", "attention_mask"]
    )
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = CLIPModel(
        CLIPConfig(text_config=small | {"eos_token_id": tokenizer.sep_token_id}, vision_config=small, projection_dim=5)
    ).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "clip")
    tokens = tokenizer(["a photo of a road", "a photo of a traffic light"], padding=True, return_tensors="pt")
    wanted = model(**tokens, pixel_values=torch.zeros(1, 3, 224, 224)).text_embeds
    torch.testing.assert_close(text(["road", "traffic light"], "clip"), wanted.detach())
