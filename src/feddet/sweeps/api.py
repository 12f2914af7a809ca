"""`feddet.sweep`, which the command of the same name calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from rich.console import Console

from feddet import files
from feddet.config.loading import flatten
from feddet.errors import FeddetError
from feddet.launch.request import PathLike, output_of
from feddet.sweeps.definition import Sweep, read_sweep
from feddet.sweeps.held_out import score_on
from feddet.sweeps.local import train_here
from feddet.sweeps.outcome import RunsFailed, SweepResults, by_variant, run_outcome
from feddet.sweeps.progress import Progress
from feddet.sweeps.survey import survey


def sweep(
    file: PathLike,
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
) -> SweepResults:
    """Train those of a sweep file's runs that `out` does not hold yet, and compare them all.

    `jobs` is how many train at once: by default one, or as many as fit on the Ray cluster at `ray`.
    If a run fails the others go on, and the error that is raised at the end has their `results`.
    """
    if jobs is not None and jobs < 1:
        raise FeddetError(f"jobs is {jobs}, but should be at least 1")
    if ray:
        from feddet.sweeps.cluster import train_on_cluster  # says at once if Ray is missing

    root = output_of(file, out, None).root.resolve()
    overrides = flatten(set or {}) | flatten({"data.path": Path(data)} if data else {})
    definition = read_sweep(Path(file), root, overrides)
    pending = survey(definition, root)
    console = Console(stderr=True, quiet=quiet)
    progress = Progress(console, root, len(definition.trials), len(pending))
    with _claimed(root):
        if pending and ray:
            train_on_cluster(pending, ray, jobs, definition.test_split, progress)
        elif pending:
            train_here(pending, jobs or 1, progress)
        results = _gathered(definition, progress)
        files.write(root / "sweep.json", results.model_dump_json(indent=2).encode())
    if results.failures:
        raise RunsFailed(results)
    return results


def _claimed(root: Path) -> BinaryIO:
    """The lock on a folder that is new, or a sweep's already."""
    lock_file = root / ".feddet-sweep"
    if root.is_file():
        raise FeddetError(f"{root} is a file: --out takes a folder")
    root.mkdir(parents=True, exist_ok=True)
    if not lock_file.exists() and any(root.glob("[!.]*")):
        raise FeddetError(f"{root} is not empty, and holds no sweep: choose another --out")
    if lock := files.try_lock(lock_file):
        return lock
    raise FeddetError(f"{root} is in use by another sweep: stop that one first")


def _gathered(definition: Sweep, progress: Progress) -> SweepResults:
    split, failures, outcomes = definition.test_split, dict(progress.failures), {}
    if split:
        progress.say(f"scoring on the split {split}")
    for trial in definition.trials:
        if trial.name not in failures:
            try:
                test = score_on(split, trial.directory.root) if split else None
                outcomes[trial.name] = run_outcome(trial, test)
            except FeddetError as error:
                failures[trial.name] = str(error)
    variants = by_variant(definition.trials, outcomes)
    return SweepResults(test_split=split, variants=variants, failures=failures)
