"""Class names as the embeddings of a text encoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.errors import UserError
from uda_seg.files import stamp
from uda_seg.priors.tables import aliased, cached


def text(
    classes: Sequence[str],
    model: str = "openai/clip-vit-base-patch32",
    prompt: str = "a photo of a {}",
    aliases: Mapping[str, str] | None = None,
) -> Tensor:
    """A unit vector per class, from a model on the Hugging Face hub or in a folder.

    Image-text models give their projected text embedding, and others the mean over tokens.
    """
    if "{}" not in prompt:
        raise UserError(f"prior.prompt={prompt} has no {{}}. Put one where the class name goes.")
    sentences = [prompt.replace("{}", words) for words in aliased(classes, aliases)]
    files = [stamp(path) for path in sorted(Path(model).glob("*"))]
    return cached((model, files, sentences), lambda: _encode(model, sentences))


@torch.no_grad()
def _encode(name: str, sentences: list[str]) -> Tensor:
    try:
        from transformers import AutoModel, AutoTokenizer

        tokenizer, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    except ImportError as error:
        raise UserError(
            "prior=text needs transformers. Install uda_seg with its extra: pip install '.[text]'"
        ) from error
    except OSError as error:
        raise UserError(f"prior.model={name} could not be loaded: {error}") from error
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    if hasattr(encoder, "get_text_features"):
        features = encoder.get_text_features(**tokens)
        return F.normalize(getattr(features, "pooler_output", features).float())
    return F.normalize((encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1).float())
