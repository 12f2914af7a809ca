"""Finds runs, and reads from each what a report shows."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from feddet.errors import FeddetError
from feddet.runs import database, evaluations
from feddet.runs.budgets import Budgets
from feddet.runs.caveats import caveats
from feddet.runs.checkpoints import default_round
from feddet.runs.directory import RunDirectory
from feddet.runs.history import Cost, History, UpdateRecord, verdicts
from feddet.runs.manifest import Manifest
from feddet.runs.members import Member, Members, Role
from feddet.runs.results import ALONE_PREFIX, BASELINES_FOLDER, CENTRALIZED
from feddet.scoring.score import RoundScores, Score

METRICS = {"map50": "mAP50", "map50_95": "mAP50-95"}
_DEEPEST_RUN = 4  # folder levels to search, in case the user names a whole home folder


@dataclass(frozen=True)
class Round:
    number: int
    cost: Cost
    bytes_so_far: int
    seconds_so_far: float
    clients: int
    slowest_training_s: float
    losses: dict[str, float]  # the mean over the clients
    score: Score | None
    # These two omit per-class scores, so that 1,000 rounds of 100 clients fit in memory.
    client_models: dict[str, Score]
    sites: dict[str, Score]
    absent: list[str]  # the sites that did not score this round
    left_out: list[str]  # the clients whose updates the gate rolled back
    blamed: list[str]  # those of them that the gate found to do harm


@dataclass
class Run:
    name: str
    manifest: Manifest
    clients: list[Member]
    evaluations: list[evaluations.Evaluation]
    scene_png: bytes | None
    epsilon: dict[str, float]  # spent, by client
    is_finished: bool
    best_round: int | None  # None unless a trained round beats the starting weights
    caveats: list[str]
    rounds: list[Round] = field(default_factory=list)  # indexed by round number, from 0
    # Each of these is a round's number and all its scores.
    chosen: tuple[int, RoundScores] | None = None  # the round that `predict` and `export` use
    detailed: tuple[int, RoundScores] | None = None  # the latest with curves or a confusion matrix
    centralized: "Run | None" = None
    alone: "dict[str, Run]" = field(default_factory=dict)  # by client

    @property
    def scored(self) -> list[tuple[Round, Score]]:
        return [(each, each.score) for each in self.rounds if each.score]

    @property
    def score(self) -> Score | None:
        return self.chosen[1].global_model if self.chosen else None

    @property
    def blamed(self) -> dict[str, list[int]]:
        """For each client, the rounds in which the validation gate found its update harmful."""
        rounds = defaultdict(list)
        for each in self.rounds:
            for client in each.blamed:
                rounds[client].append(each.number)
        return dict(sorted(rounds.items()))

    @property
    def rolled_back(self) -> list[int]:
        """The rounds in which no update counted."""
        return [each.number for each in self.rounds if 0 < len(each.left_out) == each.clients]

    @property
    def baselines(self) -> "dict[str, Run]":
        centralized = {"centralized": self.centralized} if self.centralized else {}
        return centralized | {f"{client} alone": run for client, run in self.alone.items()}


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run or a folder of runs. Runs are named from their common parent."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not (roots := list(_runs_under(path.expanduser(), _DEEPEST_RUN))):
            raise FeddetError(f"{path} holds no run: give a run directory, or a folder of them")
        for root in roots:
            found.setdefault(root.resolve(), Path(os.path.normpath(root.absolute())))
    common = os.path.commonpath([root.parent for root in found.values()])
    return [_with_baselines(real, str(root.relative_to(common))) for real, root in found.items()]


def _runs_under(path: Path, depth: int) -> Iterator[Path]:
    if RunDirectory(path).manifest_file.is_file():
        yield path
    elif depth and path.is_dir():
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                yield from _runs_under(entry, depth - 1)


def _with_baselines(root: Path, name: str) -> Run:
    run = _read(RunDirectory(root), name)
    for path in _runs_under(root / BASELINES_FOLDER, 1):
        baseline = _read(RunDirectory(path), f"{name}/{BASELINES_FOLDER}/{path.name}")
        if path.name == CENTRALIZED:
            run.centralized = baseline
        elif path.name.startswith(ALONE_PREFIX):
            run.alone[path.name.removeprefix(ALONE_PREFIX)] = baseline
    return run


def _read(directory: RunDirectory, name: str) -> Run:
    manifest = directory.read_manifest()
    with database.connect(directory) as connection:
        history = History(connection)
        # These are read before the rounds, so that in a live run they name no round still unread.
        run = Run(
            name=name,
            manifest=manifest,
            clients=[member for member in Members(connection).all() if member.role == Role.CLIENT],
            evaluations=evaluations.stored(directory),
            scene_png=directory.scene.read_bytes() if directory.scene.exists() else None,
            epsilon=Budgets(connection, manifest.config).spent(),
            is_finished=history.is_finished(manifest.config.rounds),
            best_round=history.best() or None,
            caveats=caveats(history),
        )
        default = default_round(directory, history)
        sent, seconds = 0, 0.0
        for number in range(history.committed() + 1):
            cost, scores = history.cost(number), history.scores(number)
            updates = history.updates(number).values()
            sent, seconds = sent + cost.bytes_up + cost.bytes_down, seconds + cost.seconds
            run.rounds.append(
                Round(
                    number=number,
                    cost=cost,
                    bytes_so_far=sent,
                    seconds_so_far=seconds,
                    clients=len(updates),
                    slowest_training_s=max((each.train_seconds for each in updates), default=0),
                    losses=_mean_losses(updates),
                    score=scores.global_model.brief() if scores else None,
                    client_models=_means(own_models(scores)) if scores else {},
                    sites=_means(scores.sites) if scores else {},
                    absent=scores.absent if scores else [],
                    **verdicts(updates),
                )
            )
            if scores and number == default:
                run.chosen = number, scores
            if scores and (scores.global_model.curves or scores.global_model.confusion):
                run.detailed = number, scores
    return run


def own_models(scores: RoundScores) -> dict[str, Score]:
    """A lone client's model is the global one, and is not shown twice."""
    return scores.client_models if len(scores.client_models) > 1 else {}


def _means(scores: dict[str, Score]) -> dict[str, Score]:
    return {name: each.brief().model_copy(update={"classes": {}}) for name, each in scores.items()}


def _mean_losses(updates: Iterable[UpdateRecord]) -> dict[str, float]:
    by_name = defaultdict(list)
    for update in updates:
        for name, loss in update.losses.items():
            by_name[name].append(loss)
    return {name: fmean(losses) for name, losses in by_name.items()}
