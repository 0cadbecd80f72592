"""The errors that the command line prints without a traceback."""

import difflib
import inspect
import signal
from collections.abc import Callable, Iterable, Sequence


class UserError(ValueError):
    """Something that the user can fix. The message names the file or key, the cause and the fix."""


class UnreadKey(UserError):
    def __init__(self, key: str, advice: str) -> None:
        super().__init__(key, advice)
        self.key, self.advice = key, advice

    def __str__(self) -> str:
        return f"Nothing reads the key {self.key}. {self.advice}"


class Interrupted(Exception):
    """A signal stopped the run."""

    def __init__(self, signum: int, advice: str = "") -> None:
        super().__init__(f"Stopped by {signal.Signals(signum).name}. {advice}".strip())
        self.exit_code = 128 + signum


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known words nearest to a mistyped one."""
    known = list(known)
    near = difflib.get_close_matches(word, known, n=3)
    return f"Did you mean {' or '.join(near)}?" if near else f"Choose from: {abridge(known, 40)}."


def abridge(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items, and a count of the others."""
    shown = [str(item) for item in items[:most]]
    return separator.join([*shown, f"and {len(items) - most} more"] if len(items) > most else shown)


def require_choice(key: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise UserError(f"{key}={value} is not known. {suggest(str(value), choices)}")


def require_range(key: str, value: object, low: float, high: float = float("inf")) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        wanted = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise UserError(f"{key}={value} is out of range. Give a number {wanted}.")


def require_count(key: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UserError(f"{key}={value} is out of range. Give a whole number of at least {least}.")


def parameters_of(target: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """A callable's named parameters, and those of the base classes that its `**options` go to."""
    found: dict[str, inspect.Parameter] = {}
    owners = [base for base in target.__mro__ if "__init__" in vars(base)] if isinstance(target, type) else [target]
    for owner in owners:
        parameters = inspect.signature(owner).parameters.values()
        found = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | found
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    return found


def require_keys(section: str, keys: Iterable[str], known: Iterable[str] | Callable[..., object]) -> None:
    names = list(parameters_of(known) if callable(known) else known)
    for key in keys:
        if key not in names:
            raise UnreadKey(f"{section}.{key}".lstrip("."), suggest(str(key), names))
