"""Getting what a shell gives through Hydra's override grammar.

The grammar refuses accents, `#` and much that paths hold, and reads `007` as a number. Such characters
travel as `%uXXXXXX`, and are restored in the composed config.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

PATH_KEYS = {
    "data_root",
    "run_dir",
    "checkpoint",
    "input",
    "output",
    "runs",
    "init",
    "pseudo_labels",
    "dir",
    "path",
    "images",
    "labels",
    "val_images",
    "val_labels",
    "pretrained",
    "mentor",
    "self_supervised",
}
TEXT_KEYS = {
    "classes",
    "exclude",
    "include",
    "val_include",
    "image_suffix",
    "label_suffix",
    "prompt",
    "name",
    "stage",
}
LIST_ITEM = r""" *(?:'([^']*)' *(?=,|$)|"([^"]*)" *(?=,|$)|([^,]+))"""
UNQUOTED = r"""[^ -~]|[#()&;<>!^`=]"""  # what the grammar takes only in quotes, and never in a dict's key


@dataclass(frozen=True)
class Request:
    """What the user asked for: overrides as a shell gives them, and a folder with configs of their own."""

    overrides: Sequence[str] = ()
    config_dir: str | None = None

    def plus(self, *overrides: str) -> "Request":
        return replace(self, overrides=[*self.overrides, *overrides])

    def value_of(self, key: str) -> str | None:
        return next((each.partition("=")[2] for each in reversed(self.overrides) if key_of(each) == key), None)

    def only(self, *keys: str) -> "Request":
        """Keeps these keys, and those below them."""
        below = tuple(f"{key}." for key in keys)
        return replace(self, overrides=[each for each in self.overrides if f"{key_of(each)}.".startswith(below)])

    def without(self, *keys: str) -> "Request":
        return replace(self, overrides=[each for each in self.overrides if each not in self.only(*keys).overrides])

    @property
    def arguments(self) -> list[str]:
        return [*self.overrides, *(["--config-dir", self.config_dir] if self.config_dir else [])]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def protect(override: str, sweeping: bool = False) -> str:
    """One override as Hydra can parse it. In a sweep, a comma in a path separates values."""
    key, equals, value = override.partition("=")
    name = key_of(override).rpartition(".")[2]
    if not equals or key.startswith("hydra") or value in ("null", "true", "false") or "%u0" in value:
        return override
    if value.startswith(("'", '"')) or "${" in value:
        return f"{key}={_escape(value, '[^ -~]')}"
    if name not in PATH_KEYS | TEXT_KEYS:
        return f"{key}={_escape(value, UNQUOTED if value.startswith(('{', '[')) else '[^ -~]|#')}"
    exists = name in PATH_KEYS and os.path.lexists(value)
    if value.startswith("[") and value.endswith("]") and not exists:
        items = ["".join(groups) for groups in re.findall(LIST_ITEM, value[1:-1])]
        return f"{key}=[{','.join(_text(item.strip(), name) for item in items)}]"
    return f"{key}={','.join(_text(item, name) for item in (value.split(',') if sweeping and not exists else [value]))}"


def assignment(key: str, value: object) -> str:
    """The override that sets a key to a path or other text, whatever it holds."""
    return f"{key}={_text(str(value), '')}"


def restore(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {restore(key): restore(value) for key, value in node.items()}
    if isinstance(node, list):
        return [restore(item) for item in node]
    return (
        re.sub("%u(0[0-9a-f]{5}|10[0-9a-f]{4})", lambda match: chr(int(match[1], 16)), node)
        if isinstance(node, str)
        else node
    )


def _text(value: str, name: str) -> str:
    if name in PATH_KEYS and value.startswith("~/"):  # not every shell expands it after an equals sign
        value = str(Path(value).expanduser())
    return _escape(value, r"^.|[^\w/.-]|[^ -~]") or "''"


def _escape(text: str, characters: str) -> str:
    return re.sub(characters, lambda match: f"%u{ord(match[0]):06x}", text)
