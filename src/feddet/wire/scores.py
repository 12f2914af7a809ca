"""Scores and match counts, to and from their messages."""

from collections.abc import Iterable

import numpy as np

from feddet.scoring.counts import MatchCounts
from feddet.scoring.precision import COCO_DETECTIONS
from feddet.scoring.score import CURVE_DECIMALS, RECALLS, Cell, ClassScore, Confusion, Score
from feddet.v1 import scores_pb2 as pb

_THRESHOLDS = 10


def score_to_message(score: Score) -> pb.Score:
    message = pb.Score(**score.brief().model_dump())
    if score.curves is not None:
        precisions = [each for name in score.classes for each in score.curves.get(name, ())]
        message.curves.CopyFrom(pb.Curves(precisions=precisions))
    if score.confusion is not None:
        confusion = Confusion(score.confusion, score.duplicates or [])
        message.confusion.CopyFrom(confusion_to_message(confusion))
    return message


def score_from_message(message: pb.Score, classes: list[str]) -> Score:
    """Raises ValueError unless it scores exactly `classes`, and agrees with itself."""
    if set(message.classes) != set(classes):
        raise ValueError("the score's classes are not the run's")
    by_class = {}
    for name in classes:
        own = message.classes[name]
        by_class[name] = ClassScore(
            ap50=own.ap50 if own.HasField("ap50") else None,
            ap50_95=own.ap50_95 if own.HasField("ap50_95") else None,
            precision=own.precision,
            recall=own.recall,
            f1=own.f1,
            boxes=own.boxes,
            detections=own.detections,
        )
    has_confusion = message.HasField("confusion")
    return Score(
        map50=message.map50,
        map50_95=message.map50_95,
        confidence=message.confidence,
        classes=by_class,
        curves=_curves(message.curves, by_class) if message.HasField("curves") else None,
        max_detections=message.max_detections or None,
        **_confusion(message.confusion)._asdict() if has_confusion else {},
    )


def _curves(message: pb.Curves, classes: dict[str, ClassScore]) -> dict[str, list[float]]:
    names = [name for name, own in classes.items() if own.boxes]
    if len(message.precisions) != len(names) * RECALLS:
        raise ValueError(f"each class with a true box needs a curve of {RECALLS} precisions")
    rows = np.array(message.precisions, float).reshape(-1, RECALLS).round(CURVE_DECIMALS)
    return dict(zip(names, rows.tolist(), strict=True))


def confusion_to_message(confusion: Confusion) -> pb.Confusion:
    def of_cells(cells: list[Cell], duplicates: pb.Confusion | None = None) -> pb.Confusion:
        true, found, boxes = np.array(cells, np.int64).reshape(-1, 3).T.tolist()
        return pb.Confusion(
            true_labels=true, found_labels=found, boxes=boxes, duplicates=duplicates
        )

    return of_cells(confusion.confusion, of_cells(confusion.duplicates))


def confusions_from_messages(
    messages: Iterable[pb.ConfusionAt], counts: MatchCounts
) -> dict[float, Confusion]:
    """By confidence. Raises ValueError unless each is of the boxes that `counts` has."""
    found = {message.confidence: _confusion(message.confusion) for message in messages}
    for confusion in found.values():
        confusion.check(counts.boxes.tolist())
    return found


def _confusion(message: pb.Confusion) -> Confusion:
    return Confusion(_cells(message), _cells(message.duplicates))


def _cells(message: pb.Confusion) -> list[Cell]:
    columns = message.true_labels, message.found_labels, message.boxes
    if len(set(map(len, columns))) > 1:
        raise ValueError("the confusion matrix's three lists differ in length")
    return list(map(Cell, *columns))


def counts_to_message(counts: MatchCounts) -> pb.MatchCounts:
    arrays = {n: a.ravel().tolist() for n, a in vars(counts).items() if isinstance(a, np.ndarray)}
    return pb.MatchCounts(**arrays, max_detections=counts.max_detections)


def counts_from_message(message: pb.MatchCounts, class_count: int) -> MatchCounts:
    """Raises ValueError if the counts are inconsistent."""
    if len(message.boxes) != class_count:
        raise ValueError(f"the run has {class_count} classes, not {len(message.boxes)}")
    return MatchCounts(
        boxes=np.array(message.boxes, np.int64),
        labels=np.array(message.labels, np.int64),
        bins=np.array(message.bins, np.int64),
        true_positives=np.array(message.true_positives, np.int64).reshape(-1, _THRESHOLDS),
        false_positives=np.array(message.false_positives, np.int64).reshape(-1, _THRESHOLDS),
        max_detections=message.max_detections or COCO_DETECTIONS,
    )
