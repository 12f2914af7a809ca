"""The one mapping by which all the deep images of a data set become 8 bits.

An image is deep unless its values are unsigned bytes: 12 or 16 bits, signed, or floating point.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feddet.boxes import Pixels

# (height, width, 1 or 3), as the file has them. NaN is no data, and infinity is transparent.
DeepPixels = NDArray[np.float32]

_OUTLYING_IMAGES = 0.04  # at each end of the range
_HEADROOM = 0.1
_FLAT_LEVELS = 16


class Extent(NamedTuple):
    """The lowest, median and highest value of one image."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, pixels: DeepPixels) -> Self:
        import cv2  # OpenCV is slow to import, and most data sets have no deep image.

        # A 3×3 median removes hot pixels and dead lines. A percentile would remove small objects.
        known = np.where(np.isfinite(pixels), pixels, np.float32(0))
        values = cv2.medianBlur(np.pad(known, [(1, 1), (1, 1), (0, 0)], "reflect"), 3)[1:-1, 1:-1]
        if 2 * np.count_nonzero(values) > values.size:  # Zero is then padding, not the background.
            values = values[values != 0]
        return cls(float(values.min()), float(np.median(values)), float(values.max()))


class PixelRange(NamedTuple):
    """How images of more than 8 bits become 8: linearly, and alike in every channel."""

    low: float
    """The value that becomes black."""
    high: float
    """The value that becomes white."""

    def __str__(self) -> str:
        return f"[{self.low:.10g},{self.high:.10g}]"  # as `--set` takes it

    @classmethod
    def covering(cls, extents: Sequence[Extent]) -> Self:
        """A range that holds the values of all but a few outlying images."""
        outliers = math.ceil(_OUTLYING_IMAGES * len(extents)) if len(extents) > 2 else 0
        low = sorted(extent.low for extent in extents)[outliers]
        high = sorted(extent.high for extent in extents)[-1 - outliers]
        # A camera that uses most of its bits keeps its top 8, so that black stays black.
        full_scale = 1.0 if high <= 1 else max(256.0, 2.0 ** int(high).bit_length())
        if low >= 0 and (high == low or 2 * (high - low) >= full_scale):
            return cls(0.0, full_scale)
        span = (high - low) or abs(high)
        digits = 2 - math.floor(math.log10(span))
        return cls(round(low - _HEADROOM * span, digits), round(high + _HEADROOM * span, digits))

    def to_8_bits(self, pixels: DeepPixels) -> Pixels:
        with np.errstate(over="ignore"):
            levels = (pixels - self.low) * (256 / (self.high - self.low))
        grey_or_rgb = np.nan_to_num(levels, copy=False).clip(0, 255).astype(np.uint8)
        return grey_or_rgb.repeat(3 // pixels.shape[2], axis=2)

    def suits(self, extents: Sequence[Extent]) -> bool:
        """False if most of these images would come out flat, or mostly black or white."""
        step = (self.high - self.low) / 256
        nearly_blank = [
            not self.low <= median <= self.high or 0 < high - low <= _FLAT_LEVELS * step
            for low, median, high in extents
        ]
        return 2 * sum(nearly_blank) <= len(extents)
