"""Pseudo-labels: the global model's confident boxes of the classes that a site does not label.

They are model-labelled, and never leave the site.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feddet.boxes import Floats, is_same_object
from feddet.data.cache import CachedImages
from feddet.data.sample import Sample
from feddet.detectors.inference import EVERY_OBJECT, find_objects
from feddet.detectors.interface import Detector

_RENEWED_AT = (0.3, 0.55, 0.8)  # shares of the run. Each costs a pass over the site's images
# With fewer for each image, the model has missed most of a class, and would learn it as background.
_FEWEST_BOXES = 0.05


def is_due(found_in_round: int, round_number: int, rounds: int) -> bool:
    """A site that misses the very round catches up in its next."""
    return any(found_in_round <= int(share * rounds) < round_number for share in _RENEWED_AT)


def find(
    detector: Detector, images: CachedImages, classes: Sequence[int], confidence: float
) -> Floats:
    """(n, 6) rows of image, label, x1, y1, x2, y2, in the images' own pixels."""
    sizes = [(sample.width, sample.height) for sample in images.samples]
    rows = []
    detections = find_objects(detector, images.pixels, sizes, confidence, EVERY_OBJECT)
    for index, found in enumerate(detections):
        known = images.samples[index].annotations.boxes_xyxy
        for label, box in zip(found.labels, found.boxes_xyxy, strict=True):
            is_wanted = label in classes and (box[2:] > box[:2]).all()
            if is_wanted and not is_same_object(box, known).any():
                rows.append([index, label, *box])
                known = np.vstack([known, box])
    table = np.array(rows, np.float32).reshape(-1, 6)
    labels = table[:, 1].astype(int)
    enough: Floats = table[np.bincount(labels)[labels] >= _FEWEST_BOXES * len(images)]
    return enough


def added(images: CachedImages, rows: Floats) -> CachedImages:
    samples: list[Sample] = list(images.samples)
    for index, label, *box in rows:
        own = samples[int(index)].annotations
        more = replace(
            own,
            boxes_xyxy=np.vstack([own.boxes_xyxy, box]),
            labels=np.append(own.labels, int(label)),
        )
        samples[int(index)] = replace(samples[int(index)], annotations=more)
    return images.relabelled(samples)
