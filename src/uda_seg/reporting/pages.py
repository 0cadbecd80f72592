"""What the self-contained HTML pages share."""

import base64
import io

import jinja2
from PIL import Image


def render(template: str, **values: object) -> str:
    """All text is escaped."""
    loader = jinja2.PackageLoader("uda_seg.reporting", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return pages.get_template(template).render(values)


def picture_url(picture: Image.Image) -> str:
    picture.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return data_url("jpeg", buffer)


def data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
