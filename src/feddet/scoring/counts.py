"""What a site returns in place of its detections: counts that add up across sites.

A bin is a confidence, as the bits of its float64, which sort as the confidence does. No fixed grid
suits every model, since confidences crowd wherever the model puts them. So each site merges runs
of its own detections, short ones at the top of a class's ranking and longer ones further down,
and files each run under its median confidence.
"""

from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, fields

import numpy as np

from feddet.boxes import Floats, Ints
from feddet.scoring.matching import Matches
from feddet.scoring.precision import (
    COCO_DETECTIONS,
    IOU_THRESHOLDS,
    Tally,
    candidates,
    score_ranked,
)
from feddet.scoring.score import Score

MAX_BIN = int(np.float64(1).view(np.int64))
MAX_TOTAL = 1 << 40  # of one site's counts, so that millions of sites add up within an int64
MAX_CELLS = 1 << 17  # about 4 MB as varints
# At resolution r, the run at rank n holds n / r detections. The finest that fits is used.
_RESOLUTIONS = (1024, 512, 256, 128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 2, 1)


@dataclass(frozen=True)
class MatchCounts:
    """Counts for the k occupied (class, bin) cells. Raises ValueError if they are inconsistent."""

    boxes: Ints  # (classes,), how many true boxes each has
    labels: Ints  # (k,)
    bins: Ints  # (k,)
    true_positives: Ints  # (k, 10), a column for each IoU threshold
    false_positives: Ints  # (k, 10)
    max_detections: int = COCO_DETECTIONS  # of one class in one image; the largest, in a pool
    # A pool has a larger limit, so that no site can break it by staying just within its own.
    sites: InitVar[int] = 1

    def __post_init__(self, sites: int) -> None:
        cells, tally = (np.size(self.labels),), (np.size(self.labels), len(IOU_THRESHOLDS))
        shapes = ((np.size(self.boxes),), cells, cells, tally, tally)
        for field, shape in zip(fields(self)[:-1], shapes, strict=True):
            array = getattr(self, field.name)
            if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (np.int64, shape):
                raise ValueError(f"{field.name} must be an int64 array of shape {shape}")
            if (array < 0).any():
                raise ValueError(f"{field.name} holds a negative number")
        if (self.labels >= len(self.boxes)).any():
            raise ValueError(f"a label is not one of the {len(self.boxes)} classes")
        if (self.bins > MAX_BIN).any():
            raise ValueError("a bin stands for a confidence above 1")
        for counts in (self.boxes, self.true_positives, self.false_positives):
            if counts.sum(dtype=float) > sites * MAX_TOTAL:
                raise ValueError("the counts are too large to be real")
        hits = np.zeros((len(self.boxes), len(IOU_THRESHOLDS)), np.int64)
        np.add.at(hits, self.labels, self.true_positives)
        if (hits > self.boxes[:, None]).any():
            raise ValueError("a class has more true positives than true boxes")

    @classmethod
    def of(cls, matches: Matches, confidence: float | None) -> "MatchCounts":
        """No cell straddles a candidate confidence, so precision, recall and F1 stay exact."""
        confidences = np.where(matches.confidences > 0, np.minimum(matches.confidences, 1), 0.0)
        starts = _run_starts(matches.labels, confidences, confidence)
        medians = (starts + np.append(starts[1:], len(confidences))) // 2
        return cls(
            matches.boxes,
            matches.labels[starts],
            confidences[medians].view(np.int64),
            _sum_runs(matches.true_positives, starts),
            _sum_runs(matches.false_positives, starts),
            matches.max_detections,
        )

    def score(
        self, classes: Sequence[str], confidence: float | None, *, curves: bool = False
    ) -> Score:
        labels, bins, hits, misses = _ranked_cells([self])
        return score_ranked(
            classes,
            confidence,
            boxes=self.boxes,
            labels=labels,
            confidences=bins.view(np.float64),
            true_positives=hits,
            false_positives=misses,
            max_detections=self.max_detections,
            curves=curves,
        )


def pool(counts: Iterable[MatchCounts]) -> MatchCounts:
    """The counts of all the sites' images together, whatever the order of the sites."""
    sites = list(counts)
    if len({len(site.boxes) for site in sites}) != 1:
        raise ValueError("pooling needs one or more sites, all with the same classes")
    boxes = np.sum([site.boxes for site in sites], axis=0)
    most = max(site.max_detections for site in sites)
    return MatchCounts(boxes, *_ranked_cells(sites), most, sites=len(sites))


def _ranked_cells(sites: Sequence[MatchCounts]) -> tuple[Ints, Ints, Ints, Ints]:
    """Labels, bins, true and false positives: each cell once, by class and falling confidence."""
    labels = np.concatenate([site.labels for site in sites])
    bins = np.concatenate([site.bins for site in sites])
    order = np.lexsort((-bins, labels))
    labels, bins = labels[order], bins[order]
    starts = _changes(labels, bins)
    hits = _sum_runs(np.concatenate([site.true_positives for site in sites])[order], starts)
    misses = _sum_runs(np.concatenate([site.false_positives for site in sites])[order], starts)
    return labels[starts], bins[starts], hits, misses


def _run_starts(labels: Ints, confidences: Floats, confidence: float | None) -> Ints:
    distinct = _changes(labels, confidences)  # equal confidences stay together
    labels = labels[distinct]
    cleared = np.searchsorted(candidates(confidence), confidences[distinct], side="right")
    log_ranks = np.log1p(distinct - distinct[np.searchsorted(labels, labels)])
    for resolution in _RESOLUTIONS:
        starts = _changes(labels, cleared, np.floor(resolution * log_ranks))
        if len(starts) <= MAX_CELLS:
            break
    return distinct[starts]


def _changes(*columns: Tally | Floats) -> Ints:
    """The first row, and each that differs from the row before it in any column."""
    changed = np.ones(len(columns[0]), bool)
    changed[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(changed)


def _sum_runs(tally: Tally, starts: Ints) -> Ints:
    sums: Ints = np.add.reduceat(tally, starts, dtype=np.int64)
    return sums
