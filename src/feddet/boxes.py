"""What an image holds, and what a model finds in it. Coordinates are pixels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.int64]
Pixels = NDArray[np.uint8]  # (height, width, 3), RGB

EVERY_CLASS = -1
_SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True, slots=True)
class Annotations:
    boxes_xyxy: Floats  # (n, 4)
    labels: Ints  # (n,), indices into a list of class names
    # Regions in which a detection is neither right nor wrong: a COCO crowd, which has a class,
    # or KITTI's DontCare, which has EVERY_CLASS.
    ignore_xyxy: Floats = field(default_factory=lambda: np.zeros((0, 4)))  # (k, 4)
    ignore_labels: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # (k,)

    def ignoring_all_but(self, labels: Ints) -> "Annotations":
        """The objects of other classes become regions that every class ignores."""
        kept = np.isin(self.labels, labels)
        return Annotations(
            self.boxes_xyxy[kept],
            self.labels[kept],
            np.vstack([self.ignore_xyxy, self.boxes_xyxy[~kept]]),
            np.append(self.ignore_labels, np.full((~kept).sum(), EVERY_CLASS)),
        )


NO_BOXES = Annotations(np.zeros((0, 4)), np.zeros(0, np.int64))


@dataclass(frozen=True, slots=True)
class Detections:
    boxes_xyxy: Floats  # (n, 4)
    labels: Ints  # (n,)
    confidences: Floats  # (n,)


def is_same_object(box_xyxy: Floats, others_xyxy: Floats) -> NDArray[np.bool_]:
    """For each of the (n, 4) others."""
    starts, ends = np.split(np.vstack([box_xyxy, others_xyxy]), 2, axis=1)
    areas = (ends - starts).prod(1)
    shared = (np.minimum(ends[0], ends[1:]) - np.maximum(starts[0], starts[1:])).clip(0).prod(1)
    same: NDArray[np.bool_] = shared > _SAME_OBJECT_IOU * (areas[0] + areas[1:] - shared)
    return same
