"""From ranked true and false positives to COCO's average precision."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from feddet.boxes import Floats, Ints
from feddet.scoring.score import CURVE_DECIMALS, RECALLS, USUAL_CONFIDENCE, ClassScore, Score

# Made as pycocotools makes them, since their last bits decide what falls exactly on a threshold.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, RECALLS)
COCO_DETECTIONS = 100  # how many of one class in one image COCO counts
# Averaging specialists' weights can leave a model that ranks well with no confidence above 0.1.
_CONFIDENCES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, *(n / 20 for n in range(2, 20))]

# (n, 10), a column for each IoU threshold. A row is one detection, or the sum of several.
Tally = NDArray[np.bool_] | Ints


def candidates(confidence: float | None) -> Floats:
    """The confidences, ascending, at which a score may be stated. None leaves the choice open."""
    return np.array(_CONFIDENCES if confidence is None else [confidence])


def score_ranked(
    classes: Sequence[str],
    confidence: float | None,  # None for the candidate with the highest mean F1
    *,
    boxes: Ints,  # (classes,)
    labels: Ints,  # (n,), ascending
    confidences: Floats,  # (n,), descending within a class
    true_positives: Tally,
    false_positives: Tally,
    max_detections: int,
    curves: bool = False,
) -> Score:
    if len(classes) != len(boxes):
        raise ValueError(f"{len(classes)} class names for the matches of {len(boxes)} classes")
    if confidence is None:
        confidence = _best_confidence(boxes, labels, confidences, true_positives, false_positives)
    bounds = np.searchsorted(labels, np.arange(len(classes) + 1))
    by_name, traced = {}, {}
    for name, count, rows in zip(classes, boxes, map(slice, bounds, bounds[1:]), strict=True):
        by_name[name] = _score_class(
            int(count), true_positives[rows], false_positives[rows], confidences[rows] >= confidence
        )
        if curves and count:
            curve = _precisions(int(count), true_positives[rows, 0], false_positives[rows, 0])
            traced[name] = np.pad(curve, (0, RECALLS - len(curve))).round(CURVE_DECIMALS).tolist()
    return Score(
        map50=_mean([each.ap50 for each in by_name.values()]),
        map50_95=_mean([each.ap50_95 for each in by_name.values()]),
        confidence=confidence,
        classes=by_name,
        curves=traced if curves else None,
        max_detections=None if max_detections == COCO_DETECTIONS else max_detections,
    )


def _best_confidence(
    boxes: Ints, labels: Ints, confidences: Floats, hits: Tally, misses: Tally
) -> float:
    """Of those that tie, the nearest to the usual one."""

    def merit(confidence: float) -> tuple[float, float]:
        sure = confidences >= confidence
        right, wrong = (np.bincount(labels, t[:, 0] * sure, len(boxes)) for t in (hits, misses))
        f1 = 2 * right / np.maximum(right + wrong + boxes, 1)
        return f1.sum(), -abs(confidence - USUAL_CONFIDENCE)

    return max(_CONFIDENCES, key=merit)


def _score_class(boxes: int, hits: Tally, misses: Tally, sure: NDArray[np.bool_]) -> ClassScore:
    right, wrong = int(hits[sure, 0].sum()), int(misses[sure, 0].sum())
    ap = [_average_precision(boxes, *pair) for pair in zip(hits.T, misses.T, strict=True) if boxes]
    return ClassScore(
        ap50=ap[0] if ap else None,
        ap50_95=fmean(ap) if ap else None,
        precision=right / max(right + wrong, 1),
        recall=right / max(boxes, 1),
        f1=2 * right / max(right + wrong + boxes, 1),
        boxes=boxes,
        detections=right + wrong,
    )


def _average_precision(boxes: int, hits: Tally, misses: Tally) -> float:
    return float(_precisions(boxes, hits, misses).sum() / RECALLS)


def _precisions(boxes: int, hits: Tally, misses: Tally) -> Floats:
    """At each recall that is reached, the best precision there or beyond. Both are (n,)."""
    peaks = np.flatnonzero(hits)  # precision only falls between hits
    right, wrong = hits[peaks].cumsum(), misses.cumsum()[peaks]
    best = np.maximum.accumulate((right / (right + wrong))[::-1])[::-1]
    reached = np.searchsorted(right / boxes, RECALL_THRESHOLDS)
    reached = reached[reached < len(peaks)]
    # A row that sums several detections reaches a recall part of the way through. Spreading its
    # hits evenly among its misses removes a bias towards low AP. One detection has no such part.
    right, wrong, rows = right[reached], wrong[reached], peaks[reached]
    spare = np.floor(right - boxes * RECALL_THRESHOLDS[: len(rows)]).clip(0, hits[rows] - 1)
    right, wrong = right - spare, wrong - misses[rows] * (spare + 1) / (hits[rows] + 1)
    precisions: Floats = np.maximum(best[reached], right / (right + wrong))
    return precisions


def _mean(values: Sequence[float | None]) -> float:
    return fmean([value for value in values if value is not None] or [0.0])
