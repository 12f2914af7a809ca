"""Runs that differ only in their seed, and the settings that tell such groups apart."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from feddet.boxes import Floats
from feddet.config.loading import settings_of
from feddet.report.records import Round, Run


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation, or None for a single run
    runs: int


class Summary(NamedTuple):
    scores: list[Spread | None]  # mAP50, mAP50-95, and then mAP50 on each evaluated data set
    sent: Spread | None
    seconds: Spread | None


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]
    is_baseline: bool = False

    @property
    def counted(self) -> list[Run]:
        """The finished runs, if there are any, since an unfinished one would lower their mean."""
        finished = [run for run in self.runs if run.is_finished]
        return finished or [run for run in self.runs if run.scored]

    def spread(self, measure: Callable[[Run], float | None]) -> Spread | None:
        values = [value for value in map(measure, self.counted) if value is not None]
        if not values:
            return None
        return Spread(fmean(values), stdev(values) if values[1:] else None, len(values))

    def by_round(self, measure: Callable[[Round], float]) -> Floats:
        """A (runs, rounds) array, over the rounds that all the counted runs have scored whole."""
        scored = [
            {each.number for each, _ in run.scored if not each.absent} for run in self.counted
        ]
        shared = sorted(set.intersection(*scored)) if scored else []
        return np.array([[measure(run.rounds[n]) for n in shared] for run in self.counted], float)


def groups_of(runs: Sequence[Run]) -> list[Group]:
    """The runs' groups, and then those of their centralized baselines."""
    federated = [Group(label or same[0].name, same) for label, same in _labelled(runs)]
    baselines = []
    for label, same in _labelled(run.centralized for run in runs if run.centralized):
        # Runs of different methods repeat the same baseline, so each seed counts only once.
        ordered = sorted(same, key=lambda run: run.is_finished)
        by_seed = {run.manifest.config.seed: run for run in ordered}
        baselines.append(Group(f"centralized {label}".strip(), [*by_seed.values()], True))
    if len(federated) == 1 and len(runs) > 1:
        federated = [Group("all runs", list(runs))]
    return federated + baselines


def shown_settings(run: Run) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in settings_of(run.manifest.config).items()
    }


def summary_of(group: Group, subjects: Sequence[str]) -> Summary:
    return Summary(
        scores=[
            group.spread(lambda run: run.score.map50 if run.score else None),
            group.spread(lambda run: run.score.map50_95 if run.score else None),
            *(group.spread(partial(_evaluated_map50, subject=each)) for each in subjects),
        ],
        sent=group.spread(lambda run: run.rounds[-1].bytes_so_far),
        seconds=group.spread(lambda run: run.rounds[-1].seconds_so_far),
    )


def _evaluated_map50(run: Run, subject: str) -> float | None:
    """Only the chosen round counts, since another may have been picked for this very score."""
    scores = {(each.round, each.subject): each.score.map50 for each in run.evaluations}
    return scores.get((run.chosen[0], subject)) if run.chosen else None


def _labelled(runs: Iterable[Run]) -> list[tuple[str, list[Run]]]:
    """Group runs that differ only in their seed, labelled by the settings that set them apart."""
    by_settings: dict[tuple[tuple[str, str], ...], list[Run]] = {}
    for run in runs:
        settings = tuple(pair for pair in shown_settings(run).items() if pair[0] != "seed")
        by_settings.setdefault(settings, []).append(run)
    shared = set.intersection(*map(set, by_settings)) if by_settings else set()
    return [
        (", ".join("=".join(pair) for pair in settings if pair not in shared), same)
        for settings, same in by_settings.items()
    ]
