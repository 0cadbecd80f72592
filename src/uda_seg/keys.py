"""What a config key is, as stated on the field or parameter that takes it.

The type says most of it. A key whose type allows `Path` is a path, one that allows only `str` is text, and a `Mapping`
is replaced by an override, not merged with it. The marks below go into `Annotated`, for the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T")

FREE = "does not decide the weights, so it may change when a run resumes"
KEPT = "stays as it was when a run resumes, unless the user sets it, so that a release may change its default"
SUPPLIED = "is supplied by the run, and so is no key of this section"
FILLED = "is a section whose None stands for its defaults, which a config spells out"

Free = Annotated[T, FREE]
Supplied = Annotated[T, SUPPLIED]
Paths = str | Path | Sequence[str | Path]
SizeKey = int | tuple[int, int] | Literal["auto"] | None  # a working size; `auto` is the checkpoint's
IntensityKey = tuple[float, float] | Literal["full"] | None


@dataclass(frozen=True)
class ActsIf:
    """The key has an effect only if `condition(section, run)` holds, and is otherwise refused for the `reason`.

    `section` has the key's siblings as attributes, and `run` is the whole config.
    """

    condition: Callable[[Any, Any], object]
    reason: str


@dataclass(frozen=True)
class KeysOf:
    """A section that holds only the keys that were set, out of those of the class at this import path."""

    path: str


# The name of a built-in domain, or some of a Domain's keys. The command gets a dict either way.
DomainChoice = Annotated[Any, KeysOf("uda_seg.data.domain.Domain")]
