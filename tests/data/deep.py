"""Images of more than 8 bits: a block on a background."""

import cv2
import numpy as np
import tifffile

LABEL = "0 0.5 0.5 0.25 0.5\n"


def block(background, foreground, dtype=np.uint16, channels=()):
    values = np.full((32, 64, *channels), background, dtype)
    values[8:24, 24:40] = foreground
    return values


def levels(pixels):
    """The background's and the block's, in the first channel."""
    height, width = pixels.shape[:2]
    return int(pixels[1, 1, 0]), int(pixels[height // 2, width // 2, 0])


def save(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, values, **options)
    else:
        assert cv2.imwrite(str(path), values[..., ::-1] if values.ndim == 3 else values)
    return path


def dataset(folder, images, start=0):
    for number, values in enumerate(images, start):
        save(folder / f"{number:02}.tif", values).with_suffix(".txt").write_text(LABEL)
    (folder / "classes.txt").write_text("warm\n")
    return folder
