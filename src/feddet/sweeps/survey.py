"""Checks a sweep against its data and its folder, and finds what is left to train."""

from dataclasses import dataclass
from pathlib import Path

from feddet.config.changes import continued
from feddet.config.model import Config
from feddet.data.plan import plan_again, plan_data
from feddet.errors import FeddetError
from feddet.runs.results import results
from feddet.sweeps.definition import Sweep, Trial, at
from feddet.sweeps.held_out import require_split

_DECIDE_THE_PLAN = {"data", "partition", "classes", "labels", "scoring", "seed", "self_labelling"}


@dataclass(frozen=True)
class Pending:
    trial: Trial
    clients: int
    threads: int | None  # for each client, where the config or an earlier start has settled it


@dataclass(frozen=True)
class _Data:
    clients: int
    sha256: str


def survey(sweep: Sweep, out: Path) -> list[Pending]:
    """Writes nothing in `out`. Runs that divide the data alike share one reading of it."""
    known: dict[str, _Data] = {}
    pending = []
    for trial in sweep.trials:
        with at(trial.name):
            key = trial.config.model_dump_json(include=_DECIDE_THE_PLAN)
            if key not in known:
                known[key] = _read(trial.config, out, sweep.test_split)
            if left := _left_of(trial, known[key]):
                pending.append(left)
    return pending


def _read(config: Config, out: Path, test_split: str | None) -> _Data:
    plan = plan_data(config)
    for root in plan.folders:
        if out.is_relative_to(root):
            raise FeddetError(f"{out} is inside the data set {root}: choose another --out")
    if test_split:
        with at("test_split"):
            require_split(test_split, config, plan)
    return _Data(len(plan.shares), plan.sha256())


def _left_of(trial: Trial, data: _Data) -> Pending | None:
    config, run = trial.config, trial.directory
    if data.clients < config.participation.min_clients:
        raise FeddetError(
            f"it has {data.clients} local clients and would wait for invited sites, which a sweep "
            "cannot have: raise partition.clients, or lower participation.min_clients"
        )
    if not run.manifest_file.exists():
        return Pending(trial, data.clients, config.train.threads)
    stored = run.read_manifest()
    config = continued(stored.config, config, run.root)
    if data.sha256 != stored.data_sha256:
        plan_again(config, stored.data_sha256)  # raises, saying which data has changed
    if config == stored.config and results(run.root).finished:
        return None
    return Pending(trial, data.clients, config.train.threads)
