"""Which clients do harm, by how their own models score beside the model that they started from.

Leaving one client out of ten moves the mean's score by less than its noise, so that cannot tell.
A client's own model can. It is judged on objects of the classes that the client holds, since an
honest specialist forgets the others and mistakes them for its own. And it is judged beside its
peers, since early rounds unsettle every model.
"""

from collections.abc import Mapping, Sequence, Set
from statistics import median_high, median_low

import numpy as np

from feddet.boxes import Floats
from feddet.federation.stage import Stage, Trait
from feddet.scoring.score import Score

_FEWEST_BOXES = 10  # with fewer in the validation set, an AP is a matter of chance
_LEAST_AP = 0.1  # under which a model does not know a class, and has nothing to lose
# Of what its peers keep: under this a client is suspected, and over that it is trusted.
_SUSPECT, _TRUSTED = 0.6, 0.9
_DEVIATIONS = 4  # median ones. Where sites differ, honest shares spread widely
_NOISE = 0.02  # of mAP50, between two models that differ by one honest client


class ValidationGate(Stage):
    traits = {
        Trait.OWN_UPDATE: "the gate must see each update",
        Trait.CLASS_COUNTS: "the gate judges a client by its own classes",
    }
    rules_out = {
        Trait.VARIATE: "that would get past it",
        Trait.SITE_SCORES: "the gate needs the evaluator",
    }

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance

    def least_acceptable(self, before: float, best: float) -> float:
        """An mAP50. It is measured from the best so far, or many small falls could add up."""
        return min(before, max(before, best) - self._tolerance)


def share_kept(before: Score, own: Score, class_boxes: Sequence[int]) -> float | None:
    """Of the AP50 on a client's classes, weighted by its boxes. None if there is no telling."""
    scored = np.array([each.boxes for each in before.classes.values()])
    weights = (scored > 0) * (np.array(class_boxes) if any(class_boxes) else 1)
    if scored[weights > 0].sum() < _FEWEST_BOXES:
        return None
    had, has = (np.average(_ap50s(score), weights=weights) for score in (before, own))
    return float(has / had) if had >= _LEAST_AP else None


def standings(kept: Mapping[str, float | None], blamed_last: Set[str]) -> tuple[set[str], set[str]]:
    """The suspects, and the trusted. One that was blamed last time is always one or the other."""
    if not (known := {c: min(1, share) for c, share in kept.items() if share is not None}):
        return set(), set()
    usual = median_high(known.values())
    deviation = median_low(abs(share - usual) for share in known.values())
    least = min(_SUSPECT * usual, usual - _DEVIATIONS * deviation)
    trusted = {client for client, share in known.items() if share >= _TRUSTED * usual}
    suspects = {client for client, share in known.items() if share < least}
    return suspects | (known.keys() & blamed_last) - trusted, trusted


def is_needed(with_it: Score, without_it: Score) -> bool:
    """A site whose images are unlike the validation set may score badly alone, and still help."""
    return with_it.map50 > without_it.map50 + _NOISE


def is_wrecked(own: Score) -> bool:
    return bool((_ap50s(own) < _LEAST_AP).all())


def _ap50s(score: Score) -> Floats:
    return np.array([each.ap50 or 0 for each in score.classes.values()])
