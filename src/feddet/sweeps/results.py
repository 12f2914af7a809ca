"""A sweep's results, as `feddet.sweep` returns them and as the command prints them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.table import Table

from feddet.data.splits import canonical
from feddet.errors import FeddetError
from feddet.inference.evaluation import evaluate
from feddet.report.tables import literal
from feddet.runs import evaluations
from feddet.runs.directory import RunDirectory
from feddet.runs.results import results
from feddet.scoring.score import BriefScore, Score
from feddet.sweeps.definition import Trial

_WIDEST_WORD = 28
_VALIDATION = {"map50": "mAP50", "map50_95": "mAP50-95"}
_TEST = {"test_map50": "test\nmAP50", "test_map50_95": "test\nmAP50-95"}


class Spread(BaseModel):
    """One figure, over the seeds of a variant."""

    mean: float
    std: float | None
    """The sample standard deviation, or None with one seed."""


class RunOutcome(BaseModel):
    """One finished run of a sweep."""

    path: Path
    seed: int
    best_round: int
    """The round that both scores are of. It is 0 if none beat the starting weights."""
    validation: BriefScore
    test: BriefScore | None
    bytes: int
    """Sent up and down, in all rounds."""
    seconds: float
    caveats: list[str]

    def figures(self) -> dict[str, float]:
        figures = {"map50": self.validation.map50, "map50_95": self.validation.map50_95}
        if self.test:
            figures |= {"test_map50": self.test.map50, "test_map50_95": self.test.map50_95}
        return figures | {"bytes": self.bytes, "seconds": self.seconds}


class VariantOutcome(BaseModel):
    """The runs of a sweep that differ only in their seed."""

    name: str
    settings: dict[str, Any]
    """Those in which it differs from the other variants."""
    figures: dict[str, Spread]
    """`map50`, `map50_95`, `bytes` and `seconds`, and any `test_map50` and `test_map50_95`."""
    runs: list[RunOutcome]
    """Those that did not fail. If all did, `figures` is empty."""


class SweepResults(BaseModel):
    """What `feddet.sweep` returns. It is also saved as `sweep.json`."""

    test_split: str | None
    variants: list[VariantOutcome]
    failures: dict[str, str]
    """Why each failed run failed, by its name."""


class RunsFailed(FeddetError):
    """Some of a sweep's runs failed. `results` has the others."""

    def __init__(self, results: SweepResults) -> None:
        name, cause = next(iter(results.failures.items()))
        count = len(results.failures)
        which = f"{count} runs failed, the first being {name}" if count > 1 else f"{name} failed"
        super().__init__(f"{which}: {cause}")
        self.results = results


def run_outcome(trial: Trial, test_split: str | None) -> RunOutcome:
    found = results(trial.directory.root)
    assert found.best_score
    return RunOutcome(
        path=trial.directory.root,
        seed=trial.config.seed,
        best_round=found.default_round,
        validation=found.best_score,
        test=score_on(test_split, trial.directory.root) if test_split else None,
        caveats=found.caveats,
        bytes=sum(each.bytes_up + each.bytes_down for each in found.rounds),
        seconds=sum(each.seconds for each in found.rounds),
    )


def by_variant(trials: Sequence[Trial], outcomes: Mapping[str, RunOutcome]) -> list[VariantOutcome]:
    variants = []
    for title, varied in {trial.variant: trial.varied for trial in trials}.items():
        runs = [outcomes[t.name] for t in trials if t.variant == title and t.name in outcomes]
        rows = [run.figures() for run in runs]
        figures = {name: _spread([row[name] for row in rows]) for name in (rows[0] if rows else ())}
        variants.append(VariantOutcome(name=title, settings=varied, figures=figures, runs=runs))
    return variants


def _spread(values: Sequence[float]) -> Spread:
    return Spread(mean=fmean(values), std=stdev(values) if values[1:] else None)


def score_on(split: str, run: Path) -> Score:
    """The best round's score on a split. It is computed once, since `evaluate` stores it."""
    wanted = (results(run).default_round, None, canonical(split))
    for each in evaluations.stored(RunDirectory(run)):
        if (each.round, each.data, each.split) == wanted:
            return each.score
    return evaluate(run, split=split)


def sweep_table(results: SweepResults) -> Table:
    scores = _VALIDATION | (_TEST if results.test_split else {})
    table = Table(
        box=box.SIMPLE_HEAD,
        caption="Each run's best round: mean ± standard deviation over seeds.",
        pad_edge=False,
        collapse_padding=True,
    )
    # On a narrow terminal, spreads go under their means before a setting is broken in two.
    longest = max((len(w) for each in results.variants for w in each.name.split()), default=0)
    table.add_column("variant", overflow="fold", width=min(max(longest, 7), _WIDEST_WORD))
    for heading in ("seeds", *scores.values(), "MB", "seconds"):
        narrowest = max(map(len, [*heading.split(), "1,000"]))
        table.add_column(heading, justify="right", overflow="fold", min_width=narrowest)
    for variant in results.variants:
        cells = []
        if figures := variant.figures:
            cells = [_with_spread(figures[name]) for name in scores]
            cells += [f"{figures['bytes'].mean / 1e6:,.0f}", f"{figures['seconds'].mean:,.0f}"]
        table.add_row(literal(variant.name), str(len(variant.runs)), *cells)
    return table


def _with_spread(figure: Spread) -> str:
    return f"{figure.mean:.3f}" + ("" if figure.std is None else f" ±{figure.std:.3f}")
