"""Reading the value of a `KEY=VALUE` by the key's type, so that paths and names need no quotes."""

import os
import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from uda_seg.config.sections import Key
from uda_seg.config.text import escape
from uda_seg.errors import UserError

LIST_ITEM = r""" *(?:'([^']*)' *(?=,|$)|"([^"]*)" *(?=,|$)|([^,]+))"""
NEEDS_QUOTES = r"""[^ -~]|[#()&;<>!^`=]"""  # what Hydra's grammar takes only in quotes, and never in a map's key
MAP_KEY_START = r"(?<=[{,])(?<!\$\{)( *)([\w.+-])(?=[^,:{}\[\]'\"]*:)"


def read_value(name: str, text: str, key: Key) -> Any:
    """The value, with its text escaped for OmegaConf."""
    exists = key.is_path and os.path.lexists(text)
    is_keyword = text == "null" or (text in ("true", "false") and not key.is_text)
    if is_keyword or "${" in text or (text.startswith(("'", '"')) and not exists):
        return _by_hydra(name, text, escape(text, "[^ -~]"))
    if key.is_map or not (key.is_text or key.is_path):
        return _by_hydra(name, text, _protected(text))
    if text.startswith("[[") and not key.is_path:
        return [read_value(name, inner, key) for inner in re.findall(r"\[[^\]]*\]", text[1:-1])]
    if text.startswith("[") and text.endswith("]") and not exists:
        return [escape("".join(groups).strip()) for groups in re.findall(LIST_ITEM, text[1:-1])]
    return escape(text)


def for_sweeper(text: str, key: Key) -> str:
    """A value as Hydra's grammar can parse it, in which commas still separate the jobs' values."""
    if text in ("null", "true", "false") or text.startswith(("'", '"')) or "${" in text:
        return escape(text, "[^ -~]")
    if key.is_map or not (key.is_text or key.is_path):
        return _protected(text)
    items = [text] if key.is_path and os.path.lexists(text) else re.findall(r"\[[^\]]*\]|[^,]+", text)
    return ",".join(escape(item, r"^.|[^\w/.-]|[^ -~]") for item in items)


def _protected(text: str) -> str:
    protected = escape(text, NEEDS_QUOTES if text.startswith(("{", "[")) else "[^ -~]|#")
    if not text.startswith("{"):
        return protected
    return re.sub(MAP_KEY_START, lambda match: match[1] + escape(match[2], "."), protected)  # 010 and 1.10 are names


def _by_hydra(name: str, text: str, protected: str) -> Any:
    try:
        override = OverridesParser.create().parse_override(f"key={protected}")
    except HydraException as error:
        raise UserError(f"Cannot read '{name}={text}'. Check its brackets, and quote text: key=\"'a, b'\".") from error
    if override.is_sweep_override():
        raise UserError(f"{name}={text} lists several values. Write a list as [a,b], or sweep with `train -m`.")
    return override.value()
