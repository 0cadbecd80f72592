"""Getting users' text through Hydra and OmegaConf unchanged.

Hydra's grammar refuses accents, `#` and much that paths hold, and OmegaConf reads `${` as a reference. Such characters
travel as `%uXXXXXX`. YAML reads `no` and `010` as False and 8, so those travel behind a mark until their key's type is
known.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

UNQUOTED = "\ue000"  # a private-use character, on both sides of the value that precedes a scalar's text
SPECIAL = r"\$(?=\{)|%(?=u)|^\?(?=\?\?$)|\ue000"


@dataclass(frozen=True)
class Unquoted:
    """A scalar of a user's file, as it was typed and as YAML reads it."""

    text: str
    value: Any

    def encoded(self) -> str:
        return f"{UNQUOTED}{self.value!r}{UNQUOTED}{self.text}"


def escape(text: str, characters: str = SPECIAL) -> str:
    return re.sub(characters, lambda match: f"%u{ord(match[0]):06x}", text)


def escaped(node: Any) -> Any:
    """A tree in which no text is taken for a reference."""
    if isinstance(node, Mapping):
        return {name: escaped(value) for name, value in node.items()}
    if isinstance(node, list):
        return [escaped(item) for item in node]
    return escape(node) if isinstance(node, str) else node


def restore(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {restore(str(name)): restore(value) for name, value in node.items()}
    if isinstance(node, list):
        return [restore(item) for item in node]
    if not isinstance(node, str):
        return node
    text = re.sub(f"{UNQUOTED}.*?{UNQUOTED}", "", node)
    if whole := re.fullmatch(rf"{UNQUOTED}(.*?){UNQUOTED}[\w.:+-]+", node):
        return Unquoted(text, _scalar(whole[1]))
    return re.sub("%u(0[0-9a-f]{5}|10[0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)


def _scalar(written: str) -> bool | int | float:
    if written in ("True", "False"):
        return written == "True"
    return int(written) if written.lstrip("-").isdigit() else float(written)
