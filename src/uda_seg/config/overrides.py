"""What the user asks for, as a shell or Python gives it. Nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """An override with a Python value, whose text is taken literally."""

    key: str
    value: Any


Override = str | Setting


@dataclass(frozen=True)
class Request:
    """Overrides, of which later ones win, and a folder with the user's own configs."""

    overrides: Sequence[Override] = ()
    config_dir: str | None = None

    def plus(self, *overrides: Override) -> Request:
        return replace(self, overrides=[*self.overrides, *overrides])

    def after(self, *overrides: Override) -> Request:
        """With defaults, which the request's own keys win over."""
        return replace(self, overrides=[*overrides, *self.overrides])

    def value_of(self, key: str) -> Any:
        """The last value given for exactly this key, as it was given."""
        return next((value_of(each) for each in reversed(self.overrides) if key_of(each) == key), None)

    def only(self, *keys: str) -> Request:
        """Keeps these keys, and those below them."""
        return replace(self, overrides=[each for each in self.overrides if is_below(key_of(each), *keys)])

    def without(self, *keys: str) -> Request:
        return replace(self, overrides=[each for each in self.overrides if not is_below(key_of(each), *keys)])


def key_of(override: Override) -> str:
    return override.key if isinstance(override, Setting) else override.partition("=")[0].lstrip("+~")


def value_of(override: Override) -> Any:
    return override.value if isinstance(override, Setting) else override.partition("=")[2]


def is_below(key: str, *sections: str) -> bool:
    """Whether a key is one of the sections, or lies in one."""
    return f"{key}.".startswith(tuple(f"{section}." for section in sections))
