"""A run's results, as `feddet results --json` prints them and `feddet.run` returns them."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from feddet.runs import database
from feddet.runs.budgets import Budgets
from feddet.runs.caveats import caveats
from feddet.runs.checkpoints import default_round
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History, verdicts
from feddet.scoring.score import USUAL_CONFIDENCE, BriefScore, Score

BASELINES_FOLDER = "baselines"
CENTRALIZED = "centralized"
ALONE_PREFIX = "alone-"


class RoundResult(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    round: int
    seconds: float
    bytes_up: int
    bytes_down: int
    clients: list[str]
    examples: dict[str, int]
    train_seconds: dict[str, float]
    losses: dict[str, dict[str, float]]
    score: BriefScore | None = Field(serialization_alias="global")  # None unless it is scored
    local: dict[str, BriefScore]  # each client's own model
    sites: dict[str, BriefScore]  # the global model on each site's hold-out
    absent: list[str]  # the sites that did not score it, so that `score` is partial
    left_out: list[str]  # the clients whose updates the gate rolled back
    blamed: list[str]  # those of them that it found to do harm


class Results(BaseModel):
    weights_sha256: str  # of the last committed round's checkpoint
    finished: bool
    best_round: int | None  # None unless a trained round is better than the starting weights
    default_round: int  # whose model `predict` and `export` use: the best, else 0 or the latest
    caveats: list[str]  # for people: why there is no best round, which scores are partial
    initial: Score | None  # of round 0, unless its weights were random
    rounds: list[RoundResult]
    epsilon: dict[str, float]  # spent by each client, under differential privacy
    baselines: dict[str, "Results"] = {}  # `centralized`, and `alone-CLIENT` for each client

    def __repr__(self) -> str:
        state = "finished" if self.finished else "not finished"
        best = f"best round {self.best_round}: {self.best_score}" if self.best_round else "no best"
        return f"<Results: {len(self.rounds):,} rounds, {state}, {best}>"

    __str__ = __repr__

    @property
    def best_score(self) -> Score | None:
        """Of the default round."""
        return self.rounds[self.default_round - 1].score if self.default_round else self.initial


def results(run: str | os.PathLike[str]) -> Results:
    """The results so far. The run may be under way."""
    directory = RunDirectory(Path(run))
    manifest = directory.read_manifest()
    with database.connect(directory) as connection:
        history = History(connection)
        finished = history.is_finished(manifest.config.rounds)  # first, or the rest may be older
        best, default = history.best(), default_round(directory, history)
        committed, initial = history.committed(), history.scores(0)
        return Results(
            weights_sha256=history.sha256(committed) or "",
            finished=finished,
            best_round=best or None,
            default_round=default,
            caveats=caveats(history),
            initial=initial.global_model if initial else None,
            rounds=[_round_result(history, number) for number in range(1, committed + 1)],
            epsilon=Budgets(connection, manifest.config).spent(),
            baselines=_baselines(directory.root / BASELINES_FOLDER),
        )


def stated_confidence(run: Path, round_number: int | None) -> float:
    """The confidence at which a round's precision and recall were stated."""
    with database.connect(directory := RunDirectory(run)) as connection:
        history = History(connection)
        number = default_round(directory, history) if round_number is None else round_number
        scores = history.scores(number)
    return scores.global_model.confidence if scores else USUAL_CONFIDENCE


def _baselines(folder: Path) -> dict[str, Results]:
    roots = [folder / CENTRALIZED, *sorted(folder.glob(f"{ALONE_PREFIX}*"))]
    return {root.name: results(root) for root in roots if RunDirectory(root).manifest_file.exists()}


def _round_result(history: History, number: int) -> RoundResult:
    cost, updates, scores = history.cost(number), history.updates(number), history.scores(number)
    return RoundResult(
        round=number,
        seconds=cost.seconds,
        bytes_up=cost.bytes_up,
        bytes_down=cost.bytes_down,
        clients=list(updates),
        examples={client: update.examples for client, update in updates.items()},
        train_seconds={client: update.train_seconds for client, update in updates.items()},
        losses={client: update.losses for client, update in updates.items()},
        score=scores.global_model if scores else None,
        local=scores.client_models if scores else {},
        sites=scores.sites if scores else {},
        absent=scores.absent if scores else [],
        **verdicts(updates.values()),
    )
