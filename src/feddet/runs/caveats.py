"""What a person must be told before trusting a run's best round."""

from collections import defaultdict
from collections.abc import Iterator

from feddet.runs.history import History
from feddet.scoring.score import Score

_DUPLICATES_WORTH_A_WORD = 0.05  # of the objects
_SITES_NAMED = 5


def caveats(history: History) -> list[str]:
    last = history.last_scored()
    if not last or not (scores := history.scores(last)):
        return []
    return [
        *without_a_best(history),
        *_partial_scores(history),
        *(
            f"round {number} was the best before the scored images changed, and may still be: its "
            "model is kept"
            for number in history.displaced()
        ),
        *_duplicates(scores.global_model, last),
    ]


def without_a_best(history: History) -> Iterator[str]:
    """Why no trained round is the best, if some have been scored and none is."""
    best = history.best()
    if best is None and history.last_scored():
        yield (
            "the validation images hold no box of the run's classes, so no score means anything "
            "and no round is the best: check their labels with `feddet data inspect`"
        )
    elif best == 0 and (initial := history.scores(0)):
        yield (
            "no round has scored as well as the starting weights (mAP50-95 "
            f"{initial.global_model.map50_95:.3f}), so none is the best: try a lower train.lr"
        )


def _partial_scores(history: History) -> Iterator[str]:
    missed = defaultdict(list)
    for number, site in history.absences():
        missed[site].append(number)
    for site, rounds in sorted(missed.items())[:_SITES_NAMED]:
        which = f"the scores of {len(rounds)} rounds, up to round {rounds[-1]}, are"
        which = which if rounds[1:] else f"the score of round {rounds[0]} is"
        yield f"{which} partial: {site} was away"
    if len(missed) > _SITES_NAMED:
        yield f"{len(missed) - _SITES_NAMED} more sites were away from some scores"


def _duplicates(score: Score, number: int) -> Iterator[str]:
    cells, objects = score.duplicates or [], sum(own.boxes for own in score.classes.values())
    if (count := sum(cell.boxes for cell in cells)) > max(1, _DUPLICATES_WORTH_A_WORD * objects):
        wrong = sum(cell.boxes for cell in cells if cell.true != cell.found)
        yield (
            f"round {number} puts {count:,} extra detections on its {objects:,} validation "
            f"objects, {wrong:,} of them of another class: see the report's confusion matrix"
        )
