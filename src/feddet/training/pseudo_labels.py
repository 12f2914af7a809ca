"""From the global model's detections to labels that a site can train on (Lee, 2013).

A doubtful box is painted out of its image. So it is learnt neither as an object nor as background,
under any detector's loss.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feddet.boxes import Detections, Floats, Pixels, is_same_object
from feddet.config.model import Config, SelfLabellingConfig
from feddet.data.cache import CachedImages
from feddet.data.fitting import PAD_GREY
from feddet.data.model_labels import Found, Labelled, changed_ns
from feddet.data.sample import Sample
from feddet.detectors.inference import EVERY_OBJECT, find_objects
from feddet.detectors.interface import Detector
from feddet.tensors.schema import Tensors

_MEMORY = 0.4  # of the rounds in which a site labels itself: how far back its teacher looks


def followed(teacher: Tensors, weights: Tensors, round_number: int, config: Config) -> Tensors:
    """The weights that label: a running mean of the global ones (Tarvainen and Valpola, 2017).

    The latest alone are noisy, and would go on to learn their own mistakes. There are none before
    `self_labelling.start`.
    """
    first = config.self_labelling_start * config.rounds
    if round_number <= first:
        return {}
    if not teacher:
        return weights
    rate = 1 / max(1, _MEMORY * (config.rounds - first) * config.participation.share)
    return {name: np.asarray(old + rate * (weights[name] - old)) for name, old in teacher.items()}


def label(
    detector: Detector, images: CachedImages, rules: SelfLabellingConfig, round_number: int
) -> list[Labelled]:
    sizes = [(sample.width, sample.height) for sample in images.samples]
    detections = find_objects(
        detector, images.pixels, sizes, rules.doubt or rules.confidence / 2, EVERY_OBJECT
    )
    return [
        Labelled(
            image=os.fsencode(sample.image),
            frame=sample.frame,
            changed_ns=changed_ns(sample.image),
            width=sample.width,
            height=sample.height,
            round=round_number,
            sure=sure,
            doubtful=doubtful,
        )
        for sample, found in zip(images.samples, detections, strict=True)
        for sure, doubtful in [sorted_out(found, rules.confidence)]
    ]


def sorted_out(found: Detections, confidence: float) -> tuple[list[Found], list[Found]]:
    """One box for each object, sure or doubtful."""
    sure: list[Found] = []
    doubtful: list[Found] = []
    is_left = np.all(found.boxes_xyxy[:, 2:] > found.boxes_xyxy[:, :2], axis=1)
    for index, box in enumerate(found.boxes_xyxy):  # the best first
        if is_left[index]:
            best = Found(
                tuple(box.tolist()), int(found.labels[index]), float(found.confidences[index])
            )
            (sure if best.confidence >= confidence else doubtful).append(best)
            is_left &= ~is_same_object(box, found.boxes_xyxy)
    return sure, doubtful


def trainable(images: CachedImages, labelled: Sequence[Labelled]) -> CachedImages:
    """Those with a sure box. The rest would teach that whatever the model missed is background."""
    kept = [index for index, each in enumerate(labelled) if each.sure]
    samples = [labelled[index].sample() for index in kept]
    painted = _Painted([images.pixels[index] for index in kept], samples)
    return CachedImages(samples, images.image_size, painted)


class _Painted(Sequence[Pixels]):
    """Each is made when it is drawn, since copies of a whole epoch might not fit in memory."""

    def __init__(self, pixels: Sequence[Pixels], samples: Sequence[Sample]) -> None:
        self._pixels, self._samples = pixels, samples

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, index: Any) -> Any:
        whole, sample = self._pixels[index], self._samples[index]
        if not len(sample.annotations.ignore_xyxy):
            return whole
        scale = np.tile(np.divide(whole.shape[1::-1], (sample.width, sample.height)), 2)
        painted = whole.copy()
        for window in _windows(sample.annotations.ignore_xyxy * scale):
            painted[window] = PAD_GREY
        for window in _windows(sample.annotations.boxes_xyxy * scale):
            painted[window] = whole[window]
        return painted


def _windows(boxes_xyxy: Floats) -> list[tuple[slice, slice]]:
    return [(slice(y1, y2), slice(x1, x2)) for x1, y1, x2, y2 in boxes_xyxy.round().astype(int)]
