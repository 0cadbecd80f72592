"""How a trained model is applied to an image. A checkpoint stores it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from uda_seg.data.formats.images import RESAMPLING, Size, WorkingSize, checked_size
from uda_seg.data.formats.intensity import FIRST_BANDS, FULL, Bands, Intensity, checked_bands, checked_intensity
from uda_seg.errors import require_choice, require_count
from uda_seg.keys import Supplied

if TYPE_CHECKING:
    from uda_seg.data.datamodule import AdaptationDataModule


@dataclass
class Framing:
    """How a model is applied to an image.

    The image is resized to the working `size`, and cut into tiles if a side then exceeds `tile`. What
    is enlarged to the image's size, before the arg-max, is the `logits` or the `probabilities`.

    Files are read with `intensity` and `bands`. An intensity of None says that the run saw only 8-bit
    images, so the range of deeper ones is to be found from them. `native_sizes` are the smallest and
    the largest (H, W) that it saw. The defaults of these three are what a format-1 checkpoint means.
    """

    size: WorkingSize = None
    resample: str = "bicubic"
    upsample: str = "logits"
    tile: int = 2048
    intensity: Supplied[Intensity] = FULL
    bands: Supplied[Bands] = FIRST_BANDS
    native_sizes: Supplied[tuple[Size, Size] | None] = None

    def __post_init__(self) -> None:
        self.size = checked_size("test.size", self.size)
        require_choice("test.resample", self.resample, RESAMPLING)
        require_choice("test.upsample", self.upsample, ["logits", "probabilities"])
        require_count("tile", self.tile, 32)
        self.intensity = checked_intensity("intensity", self.intensity)
        self.bands = checked_bands("bands", self.bands)

    @classmethod
    def of(cls, data: AdaptationDataModule, **given: Any) -> Self:
        """The framing of the target that a model is trained for, but for the keys that are `given`."""
        found: dict[str, Any] = {
            "size": data.target.size,
            "resample": data.target.resample,
            "intensity": data.target.used_intensity,
            "bands": data.target.used_bands,
            "native_sizes": data.native_sizes,
        }
        return cls(**found | given)
