"""COCO's greedy matching of detections to true boxes, on all images and classes at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feddet.boxes import EVERY_CLASS, Annotations, Detections, Floats, Ints
from feddet.scoring.precision import COCO_DETECTIONS, IOU_THRESHOLDS, score_ranked
from feddet.scoring.score import Score

_PAIRS_AT_ONCE = 1 << 15  # bounds the memory that crowded images need, and stays in the CPU's cache


@dataclass(frozen=True)
class Matches:
    """The fate of n detections, in order of class and then of falling confidence.

    A detection that falls in an ignore region is neither a true nor a false positive.
    """

    boxes: Ints  # (classes,), how many true boxes each has
    labels: Ints  # (n,)
    confidences: Floats  # (n,)
    true_positives: NDArray[np.bool_]  # (n, 10), a column for each IoU threshold
    false_positives: NDArray[np.bool_]  # (n, 10)
    max_detections: int = COCO_DETECTIONS  # of one class in one image, that counted

    def score(
        self, classes: Sequence[str], confidence: float | None, *, curves: bool = False
    ) -> Score:
        return score_ranked(classes, confidence, curves=curves, **vars(self))


@dataclass(frozen=True)
class Boxes:
    """The boxes of all images."""

    xyxy: Floats  # (n, 4)
    labels: Ints  # (n,)
    images: Ints  # (n,)

    @classmethod
    def join(cls, xyxy: Sequence[Floats], labels: Sequence[Ints]) -> "Boxes":
        return cls(
            np.concatenate([np.zeros((0, 4)), *xyxy]),
            np.concatenate([np.zeros(0, np.int64), *labels]),
            np.repeat(np.arange(len(labels)), [len(each) for each in labels]),
        )

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> "Boxes":
        return Boxes(self.xyxy[rows], self.labels[rows], self.images[rows])

    @property
    def groups(self) -> Ints:
        """One number for each image and class. Boxes match only within a group."""
        return (self.labels << 32) + self.images


@dataclass(frozen=True)
class Lineup:
    """The true boxes, and the n detections that count, by class and then falling confidence."""

    true: Boxes
    regions: Boxes  # to ignore
    seen: Boxes
    confidences: Floats  # (n,)
    turns: Ints  # (n,), each detection's rank in its image and class
    max_detections: int


def match(truths: Sequence[Annotations], found: Sequence[Detections], class_count: int) -> Matches:
    lineup = line_up(truths, found, class_count)
    hits = np.zeros((len(lineup.turns), len(IOU_THRESHOLDS)), bool)
    for rows, _, thresholds in claims(lineup.seen, lineup.turns, lineup.true):
        hits[rows, thresholds] = True
    misses = ~hits & (share_ignored(lineup.seen, lineup.regions)[:, None] < IOU_THRESHOLDS)
    boxes = np.bincount(lineup.true.labels, minlength=class_count)
    return Matches(
        boxes, lineup.seen.labels, lineup.confidences, hits, misses, lineup.max_detections
    )


def line_up(truths: Sequence[Annotations], found: Sequence[Detections], class_count: int) -> Lineup:
    """Equal confidences rank by image, then in the order given."""
    if len(truths) != len(found):
        raise ValueError(f"detections for {len(found)} images, but labels for {len(truths)}")
    true = Boxes.join([each.boxes_xyxy for each in truths], [each.labels for each in truths])
    regions = Boxes.join([t.ignore_xyxy for t in truths], [t.ignore_labels for t in truths])
    seen = Boxes.join([each.boxes_xyxy for each in found], [each.labels for each in found])
    confidences = np.concatenate([np.zeros(0), *(each.confidences for each in found)])
    for labels in (true.labels, seen.labels):
        if ((labels < 0) | (labels >= class_count)).any():
            raise ValueError(f"a label is not one of the {class_count} classes")

    # Narrow labels sort by radix, several times as fast.
    order = np.lexsort((-confidences, seen.labels.astype(np.min_scalar_type(class_count))))
    turns = turns_within(seen.groups[order])
    most = detection_cap(truths)
    order, turns = order[turns < most], turns[turns < most]
    return Lineup(true, regions, seen[order], confidences[order], turns, most)


def detection_cap(truths: Sequence[Annotations]) -> int:
    """COCO's, unless an image has more objects than that. Then it is twice the most in any."""
    most = max((len(each.labels) for each in truths), default=0)
    return COCO_DETECTIONS if most <= COCO_DETECTIONS else 2 * most


def turns_within(groups: Ints) -> Ints:
    """For each row, how many earlier rows are of its group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    turns = np.empty_like(order)
    turns[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return turns


def near_pairs(seen: Boxes, true: Boxes) -> tuple[Ints, Ints, Floats]:
    """The rows of `seen` and of `true` that are of one group and overlap enough, and their IoU."""
    near = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for rows, targets in _pairs(seen.groups, true.groups):
        ious = _overlap(seen.xyxy[rows], true.xyxy[targets], crowd=False)
        close = ious >= IOU_THRESHOLDS[0]
        near.append((rows[close], targets[close], ious[close]))
    rows, targets, ious = map(np.concatenate, zip(*near, strict=True))
    return rows, targets, ious


def claims(seen: Boxes, turns: Ints, true: Boxes) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Turn by turn: rows of `seen`, the free rows of `true` that they take, and at which IoU."""
    rows, targets, ious = near_pairs(seen, true)
    # A detection's last pair is its best. Of equal overlaps COCO takes the later box.
    order = np.lexsort((targets, ious, rows, turns[rows]))
    taken = np.zeros((len(true.labels), len(IOU_THRESHOLDS)), bool)
    # Detections of one turn are of different groups, so they cannot compete for a box.
    for pairs in np.split(order, np.flatnonzero(np.diff(turns[rows[order]])) + 1):
        free = (ious[pairs, None] >= IOU_THRESHOLDS) & ~taken[targets[pairs]]
        firsts = np.flatnonzero(np.diff(rows[pairs], prepend=-1))
        best = np.maximum.reduceat(np.where(free, np.arange(len(pairs))[:, None], -1), firsts)
        claimant, threshold = np.nonzero(best >= 0)
        chosen = pairs[best[claimant, threshold]]
        taken[targets[chosen], threshold] = True
        yield rows[chosen], targets[chosen], threshold


def share_ignored(seen: Boxes, regions: Boxes) -> Floats:
    """(n,): the largest share of each detection that lies in one ignore region."""
    shares = np.zeros(len(seen.labels))
    general = regions[regions.labels == EVERY_CLASS]
    for xyxy, pairs in (
        (regions.xyxy, _pairs(seen.groups, regions.groups)),
        (general.xyxy, _pairs(seen.images, general.images)),
    ):
        for rows, targets in pairs:
            np.maximum.at(shares, rows, _overlap(seen.xyxy[rows], xyxy[targets], crowd=True))
    return shares


def _pairs(left: Ints, right: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Every (i, j) with left[i] == right[j], a batch at a time."""
    if not len(right):
        return
    order = np.argsort(right, kind="stable")
    keys, starts, counts = np.unique(right[order], return_index=True, return_counts=True)
    slots = np.searchsorted(keys[:-1], left)
    paired = np.flatnonzero(keys[slots] == left)
    batches = counts[slots[paired]].cumsum() // _PAIRS_AT_ONCE
    for rows in np.split(paired, np.flatnonzero(np.diff(batches)) + 1):
        start, count = starts[slots[rows]], counts[slots[rows]]
        offsets = np.repeat(start - (count.cumsum() - count), count)
        yield np.repeat(rows, count), order[np.arange(len(offsets)) + offsets]


def _overlap(seen_xyxy: Floats, true_xyxy: Floats, *, crowd: bool) -> Floats:
    """(n,): the intersection, over the union or, for a crowd, over the detection's own area."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = seen_xyxy.T, true_xyxy.T
    # A diverged model gives boxes that are not finite. They overlap nothing.
    with np.errstate(all="ignore"):
        width = np.minimum(ax2, bx2) - np.maximum(ax1, bx1)
        height = np.minimum(ay2, by2) - np.maximum(ay1, by1)
        shared, whole = width * height, (ax2 - ax1) * (ay2 - ay1)
        if not crowd:
            whole = whole + (bx2 - bx1) * (by2 - by1) - shared
        return np.where((width > 0) & (height > 0), shared / whole, 0)
