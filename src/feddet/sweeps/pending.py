"""Checks a sweep against its data and its folder, and finds what is left to train."""

from dataclasses import dataclass
from pathlib import Path

from feddet.config.architecture import Architecture
from feddet.config.changes import continued
from feddet.config.model import Config
from feddet.data.plan import DataPlan, plan_again, plan_data
from feddet.errors import FeddetError
from feddet.inference.evaluation_data import choose_images
from feddet.launch.request import require_outside_data
from feddet.runs.manifest import Manifest
from feddet.runs.results import results
from feddet.sweeps.definition import Sweep, Trial, errors_in

_DECIDE_THE_PLAN = {"data", "partition", "classes", "labels", "scoring", "seed", "self_labelling"}


@dataclass(frozen=True)
class Pending:
    trial: Trial
    clients: int
    threads: int | None  # for each client, if the config or an earlier start has fixed it


def pending_runs(sweep: Sweep, out: Path) -> list[Pending]:
    """The unfinished runs. Nothing is written, and runs that divide the data alike read it once."""
    known: dict[str, tuple[int, str]] = {}
    pending = []
    for trial in sweep.trials:
        with errors_in(trial.name):
            key = trial.config.model_dump_json(include=_DECIDE_THE_PLAN)
            if key not in known:
                known[key] = _read(trial.config, out, sweep.test_split)
            if left := _unless_finished(trial, *known[key]):
                pending.append(left)
    return pending


def _read(config: Config, out: Path, test_split: str | None) -> tuple[int, str]:
    """Check the data, and return its number of local clients and its hash."""
    plan = plan_data(config)
    require_outside_data(out, plan.folders)
    if test_split:
        with errors_in("test_split"):
            _require_split(test_split, config, plan)
    return len(plan.shares), plan.sha256()


def _unless_finished(trial: Trial, clients: int, data_sha256: str) -> Pending | None:
    config, run = trial.config, trial.directory
    if clients < config.participation.min_clients:
        raise FeddetError(
            f"it has {clients} local clients and would wait for invited sites, which a sweep "
            "cannot have: raise partition.clients, or lower participation.min_clients"
        )
    if not run.manifest_file.exists():
        return Pending(trial, clients, config.train.threads)
    stored = run.read_manifest()
    config = continued(stored.config, config, run.root)
    if data_sha256 != stored.data_sha256:
        plan_again(config, stored.data_sha256)  # raises, saying which data has changed
    if config == stored.config and results(run.root).finished:
        return None
    return Pending(trial, clients, config.train.threads)


def _require_split(split: str, config: Config, plan: DataPlan) -> None:
    """Raise before training any error that evaluating on `split` would raise after it."""
    # Choosing the images takes only these parts of a manifest, and the rest needs a model.
    future = Manifest.model_construct(  # type: ignore[call-arg]
        config=config,
        architecture=Architecture.model_construct(classes=plan.classes),  # type: ignore[call-arg]
        data_sha256=plan.sha256(),
    )
    choose_images(future, None, split)
