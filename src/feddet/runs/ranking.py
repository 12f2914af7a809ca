"""Which of two rounds is the better. Only scores of the same images are ever compared.

The evaluator always scores the same images. Sites do not: one may be away, join late, be revoked
or change its hold-out.
"""

from collections.abc import Collection, Mapping
from statistics import fmean

from feddet.scoring.score import RoundScores, Score

_CLEARLY_WORSE = 0.5  # as a share of the best AP


def have_same_images(first: RoundScores, second: RoundScores) -> bool:
    return first.sites.keys() == second.sites.keys() == _common_sites(first, second)


def outranks(new: RoundScores, best: RoundScores, *, whole_is_recent: bool) -> bool:
    """For a score of other images than those of the best round so far.

    A score is partial if a site was absent from it. `whole_is_recent` says that a round in the
    later half of the run so far had a score that was not.
    """
    classes, best_classes = _classes(new.global_model), _classes(best.global_model)
    # A site that is away does not train either, so the model may be forgetting its objects.
    if new.absent and (whole_is_recent or not classes >= best_classes):
        return False
    if (kept := share_kept(new, best)) is None:  # there is nothing to go by but the whole scores
        return new.global_model.map50_95 >= _CLEARLY_WORSE * best.global_model.map50_95
    # A score that covers more replaces the other, unless the model has plainly been spoilt.
    covers_more = not classes <= best_classes or (best.absent and not new.absent)
    return kept >= (_CLEARLY_WORSE if covers_more else 1)


def share_kept(new: RoundScores, best: RoundScores) -> float | None:
    """The new AP over the best's, at the sites that scored both. None if there are none."""
    if not (common := _common_sites(new, best)):
        return None
    before = _mean_ap(best.sites, common)
    return _mean_ap(new.sites, common) / before if before else 1


def _common_sites(first: RoundScores, second: RoundScores) -> set[str]:
    """Those in both, with the same number of boxes of each class."""

    def boxes(score: Score) -> list[int]:
        return [each.boxes for each in score.classes.values()]

    both = first.sites.keys() & second.sites.keys()
    return {site for site in both if boxes(first.sites[site]) == boxes(second.sites[site])}


def _classes(score: Score) -> set[str]:
    return {name for name, each in score.classes.items() if each.boxes}


def _mean_ap(scores: Mapping[str, Score], sites: Collection[str]) -> float:
    """The mean over the classes of the sites' AP50-95, each site weighted by its boxes."""
    by_class = zip(*(scores[site].classes.values() for site in sorted(sites)), strict=True)
    means = [
        fmean([own.ap50_95 or 0 for own in each], weights=[own.boxes for own in each])
        for each in by_class
        if any(own.boxes for own in each)
    ]
    return fmean(means or [0.0])
