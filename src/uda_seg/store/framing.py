"""How a trained model is applied to an image. A checkpoint stores it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from uda_seg.data.images import RESAMPLING, WorkingSize, checked_size
from uda_seg.errors import require_choice, require_count

if TYPE_CHECKING:
    from uda_seg.data.datamodule import AdaptationDataModule


@dataclass
class Framing:
    """How a model is applied to an image.

    The image is resized to the working `size`, and cut into tiles if a side then exceeds `tile`. What
    is enlarged to the image's size, before the arg-max, is the `logits` or the `probabilities`.
    """

    size: WorkingSize = None
    resample: str = "bicubic"
    upsample: str = "logits"
    tile: int = 2048

    def __post_init__(self) -> None:
        self.size = checked_size("test.size", self.size)
        require_choice("test.resample", self.resample, RESAMPLING)
        require_choice("test.upsample", self.upsample, ["logits", "probabilities"])
        require_count("tile", self.tile, 32)

    @classmethod
    def of(cls, data: "AdaptationDataModule", **given: Any) -> Self:
        """The framing of the target that a model is trained for, but for the keys that are `given`."""
        return cls(**{"size": data.target.size, "resample": data.target.resample} | given)
