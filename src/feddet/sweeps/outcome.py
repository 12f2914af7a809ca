"""A sweep's results, as `feddet sweep --json` prints them and `feddet.sweep` returns them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pydantic import BaseModel

from feddet.errors import FeddetError
from feddet.runs.results import results
from feddet.scoring.score import BriefScore, Score
from feddet.sweeps.definition import Trial


class Spread(BaseModel):
    mean: float
    std: float | None  # the sample standard deviation over seeds; None with one seed


class RunOutcome(BaseModel):
    path: Path
    seed: int
    best_round: int  # 0 if no round was as good as the starting weights
    validation: BriefScore  # of the best round, as is `test`
    test: BriefScore | None
    bytes: int  # up and down, in all rounds
    seconds: float
    caveats: list[str]

    def figures(self) -> dict[str, float]:
        figures = {"map50": self.validation.map50, "map50_95": self.validation.map50_95}
        if self.test:
            figures |= {"test_map50": self.test.map50, "test_map50_95": self.test.map50_95}
        return figures | {"bytes": self.bytes, "seconds": self.seconds}


class VariantOutcome(BaseModel):
    name: str
    settings: dict[str, Any]  # those that set it apart
    figures: dict[str, Spread]  # over `runs`; empty if there are none
    runs: list[RunOutcome]  # those that did not fail


class SweepResults(BaseModel):
    test_split: str | None
    variants: list[VariantOutcome]
    failures: dict[str, str]  # the cause, by the run's name


class RunsFailed(FeddetError):
    """Some of a sweep's runs failed. `results` has the others."""

    def __init__(self, results: SweepResults) -> None:
        name, cause = next(iter(results.failures.items()))
        count = len(results.failures)
        which = f"{count} runs failed, the first being {name}" if count > 1 else f"{name} failed"
        super().__init__(f"{which}: {cause}")
        self.results = results


def run_outcome(trial: Trial, test: Score | None) -> RunOutcome:
    found = results(trial.directory.root)
    assert found.best_score
    return RunOutcome(
        path=trial.directory.root,
        seed=trial.config.seed,
        best_round=found.default_round,
        validation=found.best_score,
        test=test,
        caveats=found.caveats,
        bytes=sum(each.bytes_up + each.bytes_down for each in found.rounds),
        seconds=sum(each.seconds for each in found.rounds),
    )


def by_variant(trials: Sequence[Trial], outcomes: Mapping[str, RunOutcome]) -> list[VariantOutcome]:
    variants = []
    for title, varied in {trial.variant: trial.varied for trial in trials}.items():
        runs = [outcomes[t.name] for t in trials if t.variant == title and t.name in outcomes]
        variants.append(
            VariantOutcome(name=title, settings=varied, figures=_spreads(runs), runs=runs)
        )
    return variants


def _spreads(runs: Sequence[RunOutcome]) -> dict[str, Spread]:
    samples = defaultdict(list)
    for run in runs:
        for name, figure in run.figures().items():
            samples[name].append(figure)
    return {
        name: Spread(mean=fmean(values), std=stdev(values) if values[1:] else None)
        for name, values in samples.items()
    }
