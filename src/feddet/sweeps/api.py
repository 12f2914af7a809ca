"""`feddet.sweep`, which the command of the same name calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from rich.console import Console

from feddet import files
from feddet.errors import FeddetError
from feddet.launch.request import PathLike, output_of, overrides_of
from feddet.sweeps.definition import Sweep, read_sweep
from feddet.sweeps.jobs import Progress, train_here
from feddet.sweeps.pending import pending_runs
from feddet.sweeps.results import RunsFailed, SweepResults, by_variant, run_outcome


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
    """Train variants of a config over several seeds, and compare them. Finished runs are reused.

    Args:
        file: The sweep's YAML file.
        out: The folder for its runs. By default a folder in `runs`, named after `file`.
        data: The data set of every run.
        set: Settings for every run. They must not be ones that the sweep varies.
        jobs: How many runs train at once. By default one, or all that fit on the cluster.
        ray: The `HOST:PORT` of a Ray cluster to train on, or `auto`. Every node must have `out`
            and the data at the same paths.
        quiet: Print nothing.

    Returns:
        Each variant's runs, and the mean and standard deviation of their scores and costs.

    Raises:
        FeddetError: If runs failed. The others go on first, and are in the error's `results`.
    """
    if jobs is not None and jobs < 1:
        raise FeddetError(f"jobs is {jobs}, but should be at least 1")
    if ray:
        from feddet.sweeps.cluster import train_on_cluster  # This fails early without Ray.

    root = output_of(file, out, None).root.resolve()
    definition = read_sweep(Path(file), root, overrides_of(set or {}, data))
    pending = pending_runs(definition, root)
    console = Console(stderr=True, quiet=quiet)
    progress = Progress(console, root, len(definition.trials), len(pending))
    with _locked(root):
        if pending and ray:
            train_on_cluster(pending, ray, jobs, definition.test_split, progress)
        elif pending:
            train_here(pending, jobs or 1, progress)
        results = _collect_results(definition, progress)
        files.write(root / "sweep.json", results.model_dump_json(indent=2).encode())
    if results.failures:
        raise RunsFailed(results)
    return results


def _locked(root: Path) -> BinaryIO:
    """Lock the output folder, which must be new, empty or that of an earlier sweep."""
    lock_file = root / ".feddet-sweep"
    if root.is_file():
        raise FeddetError(f"{root} is a file: --out takes a folder")
    root.mkdir(parents=True, exist_ok=True)
    if not lock_file.exists() and any(root.glob("[!.]*")):
        raise FeddetError(f"{root} is not empty, and holds no sweep: choose another --out")
    if lock := files.try_lock(lock_file):
        return lock
    raise FeddetError(f"{root} is in use by another sweep: stop that one first")


def _collect_results(definition: Sweep, progress: Progress) -> SweepResults:
    split, failures, outcomes = definition.test_split, dict(progress.failures), {}
    if split:
        progress.say(f"scoring on the split {split}")
    for trial in definition.trials:
        if trial.name not in failures:
            try:
                outcomes[trial.name] = run_outcome(trial, split)
            except FeddetError as error:
                failures[trial.name] = str(error)
    variants = by_variant(definition.trials, outcomes)
    return SweepResults(test_split=split, variants=variants, failures=failures)
