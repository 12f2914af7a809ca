"""How an image is scaled and padded for a network, in training, scoring and prediction alike."""

import math

from feddet.boxes import Pixels

STRIDE = 32
PAD_GREY = 114
# Shrinking by up to this much is better than a further stride of padding: a KITTI frame becomes
# 636×192 and not 640×193 padded to 640×224.
_SHRINK = 0.03


def padded(length: int) -> int:
    return math.ceil(length / STRIDE) * STRIDE


def fitted_size(width: int, height: int, image_size: int) -> tuple[int, int]:
    """The (width, height) with the image's proportions and a long side of about `image_size`."""
    scale = image_size / max(width, height)
    short_side = min(width, height) * scale
    if short_side % STRIDE <= _SHRINK * short_side:
        scale *= 1 - short_side % STRIDE / short_side
    return max(1, round(width * scale)), max(1, round(height * scale))


def fit(pixels: Pixels, image_size: int) -> Pixels:
    import cv2  # OpenCV is slow to import, and `inspect` needs only the sizes.

    height, width = pixels.shape[:2]
    size = fitted_size(width, height, image_size)
    # Bilinear sampling skips pixels below half size.
    interpolation = cv2.INTER_AREA if 2 * size[0] < width else cv2.INTER_LINEAR
    fitted: Pixels = cv2.resize(pixels, size, interpolation=interpolation)  # type: ignore[assignment]
    return fitted
