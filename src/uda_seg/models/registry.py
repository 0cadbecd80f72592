"""Backbones and heads by kind. Checkpoints store these kinds, so none is ever renamed."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from uda_seg.errors import UserError, require_keys, suggest
from uda_seg.models.base import Backbone, Head
from uda_seg.models.deeplab import ASPP, DilatedResNet
from uda_seg.models.fcn import FCN8s, PaddedVGG
from uda_seg.models.light_heads import DetailHead, PyramidHead, UpsamplingHead
from uda_seg.models.proda_head import ProDAHead
from uda_seg.models.timm_backbone import TimmBackbone

KINDS: dict[str, type] = {
    "dilated_resnet": DilatedResNet,
    "padded_vgg": PaddedVGG,
    "timm": TimmBackbone,
    "aspp": ASPP,
    "detail": DetailHead,
    "fcn8s": FCN8s,
    "proda": ProDAHead,
    "pyramid": PyramidHead,
    "upsampling": UpsamplingHead,
}


def build_part[Part: (Backbone, Head)](base: type[Part], spec: Mapping[str, Any], **given: object) -> Part:
    """`spec["kind"]` is a name above or the import path of a subclass of `base`; the other keys are its arguments."""
    arguments = dict(spec)
    kind, key = str(arguments.pop("kind", None)), f"model.{base.__name__.lower()}"
    try:
        found = KINDS.get(kind) or (pkgutil.resolve_name(kind) if "." in kind else None)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}.kind={kind} cannot be imported ({error}). Install the package that has it.") from error
    if not (isinstance(found, type) and issubclass(found, base)):  # so a checkpoint cannot name just any callable
        known = [name for name, part in KINDS.items() if issubclass(part, base)]
        raise UserError(f"{key}.kind={kind} is not a uda_seg.{base.__name__}. {suggest(kind, known)}")
    require_keys(key, arguments, found)
    return found(**arguments, **given)
