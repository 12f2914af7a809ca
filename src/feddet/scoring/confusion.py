"""Which classes a model takes for which, and which objects it finds more than once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from feddet.boxes import Annotations, Detections, Ints
from feddet.scoring.matching import (
    Boxes,
    Lineup,
    claims,
    line_up,
    near_pairs,
    share_ignored,
    turns_within,
)
from feddet.scoring.precision import IOU_THRESHOLDS
from feddet.scoring.score import Cell, Confusion


def confusions(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    class_count: int,
    confidences: Iterable[float],
) -> Iterator[Confusion]:
    """One for each confidence."""
    lineup = line_up(truths, found, class_count)
    return (_confusion(lineup, class_count, confidence) for confidence in confidences)


def _confusion(lineup: Lineup, class_count: int, confidence: float) -> Confusion:
    """Boxes pair within their class first, so the matrix agrees with precision and recall.

    The false positives then take, most confident first, any missed box that they overlap. One that
    is left over is a duplicate if it lies on a true box, and otherwise a detection of background.
    """
    sure = np.flatnonzero(lineup.confidences >= confidence)
    sure = sure[np.argsort(-lineup.confidences[sure], kind="stable")]
    seen, true = lineup.seen[sure], lineup.true
    found_as = np.full(len(true.labels), class_count)

    rows, targets = _pair(seen, true)
    found_as[targets] = seen.labels[rows]
    is_wrong = share_ignored(seen, lineup.regions) < IOU_THRESHOLDS[0]
    is_wrong[rows] = False
    wrong, missed = seen[is_wrong], np.flatnonzero(found_as == class_count)

    rows, targets = _pair(_classless(wrong), _classless(true[missed]))
    found_as[missed[targets]] = wrong.labels[rows]
    spare = wrong[np.delete(np.arange(len(wrong.labels)), rows)]

    rows, targets, ious = near_pairs(_classless(spare), _classless(true))
    closest = np.lexsort((-targets, -ious, rows))
    closest = closest[np.diff(rows[closest], prepend=-1) > 0]
    rows, targets = rows[closest], targets[closest]
    imagined = np.delete(spare.labels, rows)
    return Confusion(
        confusion=_cells(
            np.append(true.labels, np.full(len(imagined), class_count)),
            np.append(found_as, imagined),
        ),
        duplicates=_cells(true.labels[targets], spare.labels[rows]),
    )


def pooled_confusion(parts: Iterable[Confusion]) -> Confusion:
    """Of several sets of images together, all at one confidence."""

    def total(cells_of_each: Iterable[list[Cell]]) -> list[Cell]:
        boxes = Counter[tuple[int, int]]()
        for cells in cells_of_each:
            boxes.update({(cell.true, cell.found): cell.boxes for cell in cells})
        return [Cell(*where, count) for where, count in sorted(boxes.items())]

    return Confusion(*map(total, zip(*parts, strict=True)))


def as_matrix(cells: Sequence[Cell], class_count: int) -> Ints:
    """(classes + 1, classes + 1): a row for each true class, and the background last."""
    matrix = np.zeros((class_count + 1, class_count + 1), np.int64)
    for true, found, boxes in cells:
        matrix[true, found] = boxes
    return matrix


def _cells(true: Ints, found: Ints) -> list[Cell]:
    pairs, counts = np.unique((true << 32) + found, return_counts=True)
    return list(map(Cell, (pairs >> 32).tolist(), (pairs & 0xFFFFFFFF).tolist(), counts.tolist()))


def _pair(seen: Boxes, true: Boxes) -> tuple[Ints, Ints]:
    """The rows of each that match at IoU 0.5, with `seen` choosing in its order."""
    turns = claims(seen, turns_within(seen.groups), true)
    rows, targets, thresholds = map(np.concatenate, zip(*turns, strict=True))
    return rows[thresholds == 0], targets[thresholds == 0]


def _classless(boxes: Boxes) -> Boxes:
    return Boxes(boxes.xyxy, np.zeros_like(boxes.labels), boxes.images)
