"""Priors that need no file. A prior is a function from C class names to a table (C, D)."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.data.cache import kept_array
from uda_seg.errors import UserError, suggest

Prior = Callable[[Sequence[str]], Tensor]


def one_hot(classes: Sequence[str]) -> Tensor:
    return torch.eye(len(classes))


def random(classes: Sequence[str], dimension: int = 300, seed: int = 0) -> Tensor:
    """The control: unit vectors that mean nothing."""
    return F.normalize(torch.randn(len(classes), dimension, generator=torch.Generator().manual_seed(seed)))


def aliased(classes: Sequence[str], aliases: Mapping[str, str] | None) -> list[str]:
    """The words that stand for each class."""
    if not isinstance(aliases, Mapping | None):
        raise UserError(f"prior.aliases={aliases} is not a map. Write it as {{pole:metal}}.")
    words = {str(name): str(word) for name, word in (aliases or {}).items()}
    for name in words.keys() - set(classes):
        raise UserError(f"prior.aliases names '{name}', which is not a class. {suggest(name, classes)}")
    return [words.get(name, name) for name in classes]


def cached(settings: object, make: Callable[[], Tensor]) -> Tensor:
    """A table from the user's cache, so that the large model behind it is read once."""
    return torch.from_numpy(kept_array("priors", settings, lambda: make().numpy()))
