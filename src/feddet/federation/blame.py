"""Which clients do harm, by how their own models score beside the model that they started from.

Leaving one client out of ten moves the mean's score by less than its noise, so that cannot tell.
A client's own model can. It is judged on the classes that the client holds, since an honest
specialist forgets the others, and beside its peers, since early rounds unsettle every model.
"""

from collections.abc import Mapping, Sequence, Set
from statistics import median_high

import numpy as np

from feddet.boxes import Floats
from feddet.scoring.score import Score

_FEWEST_BOXES = 10  # with fewer in the validation set, an AP is a matter of chance
_LEAST_AP = 0.1  # under which a model does not know a class, and has nothing to lose
# Of what its peers keep: under this a client is suspected, and over that it is trusted again.
_SUSPECT, _CLEARED = 0.6, 0.9
_NOISE = 0.02  # of mAP50, between two models that differ by one honest client


def suspects(
    before: Score,
    own: Mapping[str, Score],
    class_boxes: Mapping[str, Sequence[int]],
    blamed_last: Set[str],
) -> set[str]:
    """Those that have lost much more of their own classes than the others have of theirs."""
    kept = {
        client: share
        for client, score in own.items()
        if (share := _share_kept(before, score, class_boxes.get(client, ()))) is not None
    }
    usual = min(1, median_high(kept.values())) if kept else 1
    return {
        client
        for client, share in kept.items()
        if share < usual * (_CLEARED if client in blamed_last else _SUSPECT)
    }


def were_needed(with_them: Score, without_them: Score) -> bool:
    """A site whose images are unlike the validation set may score badly alone, and still help."""
    return with_them.map50 > without_them.map50 + _NOISE


def wreckers(before: Score, own: Mapping[str, Score], tolerance: float) -> set[str]:
    """For a round that has done harm: those that hold on to no class, whatever they claim."""
    least = np.maximum(_ap50s(before) - tolerance, _LEAST_AP)
    return {client for client, score in own.items() if not (_ap50s(score) >= least).any()}


def _share_kept(before: Score, own: Score, class_boxes: Sequence[int]) -> float | None:
    scored = np.array([each.boxes for each in before.classes.values()])
    weights = (scored > 0) * (np.array(class_boxes) if any(class_boxes) else 1)
    if scored[weights > 0].sum() < _FEWEST_BOXES:
        return None
    had, has = (np.average(_ap50s(score), weights=weights) for score in (before, own))
    return float(has / had) if had >= _LEAST_AP else None


def _ap50s(score: Score) -> Floats:
    return np.array([each.ap50 or 0 for each in score.classes.values()])
