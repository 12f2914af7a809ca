"""Finds the objects that shrinking an image to the training size would make too small to learn."""

import math
from collections.abc import Sequence

import numpy as np

from feddet.config.training import LARGEST_IMAGE_SIZE
from feddet.data.fitting import padded
from feddet.data.problems import listed
from feddet.data.sample import Sample

# A detector's finest grid has a cell for every 8 pixels.
_TOO_SMALL_PX, _ENOUGH_PX = 4, 8
_SHARE_OF_A_CLASS = 0.25


def too_small(samples: Sequence[Sample], classes: list[str], image_size: int) -> str | None:
    """What is wrong and what to do, if a quarter of any class's boxes are too small."""
    if not samples:
        return None
    boxes_xyxy = np.concatenate([sample.annotations.boxes_xyxy for sample in samples])
    labels = np.concatenate([sample.annotations.labels for sample in samples])
    long_sides = np.repeat(
        [max(sample.width, sample.height) for sample in samples],
        [len(sample.annotations.labels) for sample in samples],
    )
    sides = np.sqrt((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).prod(1)) * image_size / long_sides
    is_small = sides < _TOO_SMALL_PX
    boxes, small = (
        np.bincount(each, minlength=len(classes)) for each in (labels, labels[is_small])
    )
    affected = np.flatnonzero((small > 0) & (small >= _SHARE_OF_A_CLASS * boxes))
    if not affected.size:
        return None
    is_small &= np.isin(labels, affected)
    usual = float(np.median(sides[is_small]))
    # Past the images' own size there is no more detail to be had.
    wanted = padded(math.ceil(min(image_size * _ENOUGH_PX / usual, long_sides[is_small].max())))
    if wanted <= image_size:
        advice = "they are that small in the files too, so check the labels' units"
    elif wanted > LARGEST_IMAGE_SIZE:
        advice = "cut the images into tiles"
    else:
        advice = f"raise the run's train.image_size to {wanted}, or cut the images into tiles"
    return (
        f"{is_small.sum():,} of the {boxes[affected].sum():,} boxes of "
        f"{listed(classes[label] for label in affected)} are too small to learn: about "
        f"{usual:.1f} pixels across at a training size of {image_size}; {advice}"
    )
