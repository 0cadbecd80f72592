"""What a command returns."""

import html
from collections.abc import Callable, Mapping
from typing import Any

from PIL import Image

from uda_seg.reporting.pages import picture_url


class Result(dict[str, Any]):
    """A command's findings as plain values. It prints as a short text, and a notebook adds its picture."""

    def __init__(self, values: Mapping[str, Any], text: str, draw: Callable[[], Image.Image] | None = None) -> None:
        super().__init__(values)
        self.text, self.draw = text, draw

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        picture = f'<img alt="" src="{picture_url(self.draw())}">' if self.draw else ""
        return f"<pre>{html.escape(self.text)}</pre>{picture}"
