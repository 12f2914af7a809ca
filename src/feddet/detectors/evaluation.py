"""Matches a detector's boxes against a set of labelled images."""

from feddet.boxes import Detections
from feddet.data.cache import CachedImages
from feddet.detectors.inference import find_objects
from feddet.detectors.interface import Detector
from feddet.scoring.confusion import confusions
from feddet.scoring.matching import Matches, detection_cap, match
from feddet.scoring.score import Score


def evaluate(detector: Detector, images: CachedImages) -> tuple[Matches, list[Detections]]:
    sizes = [(sample.width, sample.height) for sample in images.samples]
    truths = [sample.annotations for sample in images.samples]
    found = find_objects(detector, images.pixels, sizes, max_detections=detection_cap(truths))
    return match(truths, found, len(detector.architecture.classes)), found


def score_detector(
    detector: Detector, images: CachedImages, confidence: float | None, *, in_detail: bool
) -> tuple[Score, list[Detections]]:
    """`in_detail` adds the curves and the confusion matrix."""
    classes = detector.architecture.classes
    matches, found = evaluate(detector, images)
    score = matches.score(classes, confidence, curves=in_detail)
    if in_detail:
        truths = [sample.annotations for sample in images.samples]
        score = score.with_confusion(*confusions(truths, found, len(classes), [score.confidence]))
    return score, found
