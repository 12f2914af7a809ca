"""Runs a detector over images, and maps its boxes back to their original pixels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from feddet.boxes import Detections, Floats, Pixels
from feddet.data.fitting import PAD_GREY, padded
from feddet.detectors import threads
from feddet.detectors.device import device_of
from feddet.detectors.interface import Detector
from feddet.detectors.out_of_memory import PassSize
from feddet.detectors.selection import MAX_DETECTIONS

SCORING_CONFIDENCE = 0.001  # low enough to trace the whole precision-recall curve
EVERY_OBJECT = 10_000  # a cap for confident detections, in images that nobody has counted
# Small enough for a CPU's cache, and large enough to fill a GPU.
_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}


@torch.no_grad()
@threads.following_load()
def find_objects(
    detector: Detector,
    fitted: Sequence[Pixels],
    original_sizes: Sequence[tuple[int, int]],
    min_confidence: float = SCORING_CONFIDENCE,
    max_detections: int = MAX_DETECTIONS,
) -> list[Detections]:
    """`fitted` comes from `fitting.fit`, and `original_sizes` are (width, height) before it."""
    device, detector.max_detections = device_of(detector), max(max_detections, MAX_DETECTIONS)
    if detector.network.training:  # A needless `eval` would add a tenth to a video frame's time.
        detector.network.eval()
    # Batching only equal shapes keeps an image's boxes independent of its neighbours.
    by_shape = defaultdict(list)
    for index, pixels in enumerate(fitted):
        by_shape[padded(pixels.shape[0]), padded(pixels.shape[1])].append(index)

    found = {}
    for (height, width), indices in by_shape.items():
        batch_size = max(1, _PIXELS_PER_BATCH[device.type] // (height * width))
        pass_size = PassSize()
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            canvas = np.full((len(batch), height, width, 3), PAD_GREY, np.uint8)
            for slot, index in zip(canvas, batch, strict=True):
                slot[: fitted[index].shape[0], : fitted[index].shape[1]] = fitted[index]
            threads.adapt()
            detect = partial(_detect, detector, canvas, min_confidence)
            for index, rows in zip(batch, pass_size.fit(len(batch), detect), strict=True):
                found[index] = _restore(rows, fitted[index], original_sizes[index])
    return [found[index] for index in range(len(fitted))]


def _detect(
    detector: Detector, canvas: Pixels, min_confidence: float, images_per_pass: int
) -> list[Floats]:
    """Run `Detector.detect` on (n, height, width, 3) bytes, a few images at a time."""
    found = []
    for part in torch.from_numpy(canvas).split(images_per_pass):
        images = part.to(device_of(detector)).permute(0, 3, 1, 2).float().div_(255)
        found += [rows.cpu().numpy() for rows in detector.detect(images, min_confidence)]
    return found


def _restore(rows: Floats, fitted: Pixels, original_size: tuple[int, int]) -> Detections:
    limits = np.tile(original_size, 2)
    scale = limits / np.tile(fitted.shape[1::-1], 2)
    return Detections(
        boxes_xyxy=(rows[:, :4] * scale).clip(0, limits),
        labels=rows[:, 5].astype(np.int64),
        confidences=rows[:, 4],
    )
