"""The errors that the command line prints without a traceback."""

import difflib
import inspect
import signal
from annotationlib import Format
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


def signatures_of(target: Callable[..., object]) -> list[dict[str, inspect.Parameter]]:
    """A callable's named parameters, and then those of the base classes that its `**keywords` go to."""
    owners = [base for base in target.__mro__ if "__init__" in vars(base)] if isinstance(target, type) else [target]
    signatures = []
    for owner in owners:
        try:
            parameters = inspect.signature(owner, eval_str=True).parameters.values()
        except NameError:  # a type that is imported only for the type checker
            parameters = inspect.signature(owner, annotation_format=Format.FORWARDREF).parameters.values()
        signatures.append({p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)})
        if all(p.kind is not p.VAR_KEYWORD for p in parameters) or owner.__module__.startswith(
            ("torch.", "lightning.")
        ):
            break
    return signatures


def require_keys(section: str, keys: Iterable[str], known: Iterable[str] | Callable[..., object]) -> None:
    names = [name for signature in signatures_of(known) for name in signature] if callable(known) else list(known)
    for key in keys:
        if key not in names:
            raise UnreadKey(f"{section}.{key}".lstrip("."), suggest(str(key), names))
