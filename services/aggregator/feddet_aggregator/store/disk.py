"""Keeps the run directory's size within a bound that is known at the start."""

import shutil
from collections.abc import Callable, Mapping

from feddet.errors import FeddetError
from feddet.federation import build
from feddet.files import PARTIAL_SUFFIX
from feddet.runs.checkpoints import default_round
from feddet.runs.history import UpdateRecord
from feddet.tensors.schema import float32_bytes
from feddet_aggregator.lifecycle.context import Run


def pruning(
    run: Run, unscored: list[int], counted: Mapping[str, UpdateRecord]
) -> Callable[[], None]:
    """A job that deletes the files that nothing needs now. `unscored` wait for their score."""
    paths, config, committed = run.directory, run.config, run.history.committed()

    def latest(count: int) -> range:
        return range(committed + 1 - count, committed + 1)

    # The last round can be made again, and a client's own model is made, from the round's updates
    # and the checkpoint before.
    with_updates = {committed, *(unscored if config.scoring.clients else ())}
    numbers = {*latest(config.keep_checkpoints), *unscored, *(n - 1 for n in with_updates)}
    numbers.update(number for extension in run.manifest.extensions for number in extension.kept)
    numbers.add(default_round(paths, run.history))
    numbers.update(run.history.displaced() if config.scoring.by == "sites" else [])
    # The starting weights may yet prove the best, until a trained round has been scored.
    numbers.update([0] if run.history.last_scored() == 0 else [])
    needed = {paths.fixed, *map(paths.checkpoint, numbers), *map(paths.server_state, latest(2))}
    needed.update(map(paths.step, latest(run.algorithm.codec.steps_kept)))
    needed.update(map(paths.transcript, [committed, committed + 1]))
    for number in with_updates:
        needed.update(paths.update(number, client) for client in run.history.updates(number))
    if run.algorithm.strategy.extra_codec:
        needed.update(paths.update(record.round, client) for client, record in counted.items())

    unneeded = {*paths.checkpoints.glob("round-*"), *paths.updates.glob("round-*")} - needed

    def delete() -> None:
        for path in unneeded:
            path.unlink(missing_ok=True)

    return delete


def sweep_scratch(run: Run) -> None:
    """Delete the half-written files of a process that was killed."""
    for folder in (run.directory.checkpoints, run.directory.updates, run.directory.spool):
        folder.mkdir(exist_ok=True)
        for path in [*folder.glob(f".*{PARTIAL_SUFFIX}"), *folder.glob(".tmp*")]:
            path.unlink()


def empty_spool(run: Run) -> None:
    for path in run.directory.spool.glob("*@*"):
        path.unlink(missing_ok=True)


def check_space(run: Run) -> None:
    """The counts are of copies of the model."""
    paths, config, algorithm = run.directory, run.config, run.algorithm
    clients = max(len(run.members.roster()), config.participation.min_clients)
    backlog, has_extra = config.scoring.backlog, bool(algorithm.strategy.extra_codec)
    # Those that wait for a score, the best, and the one under way.
    shared = config.keep_checkpoints + (backlog + 1) * (1 + config.scoring.clients) + 2
    shared += 3 * algorithm.server_copies + algorithm.codec.is_lossy  # three rounds', and the steps
    shared += 2 * bool(build.validation_gate(config))  # its trial, and the one that replaces it
    each = (1 + has_extra) * (2 + backlog * config.scoring.clients) + has_extra
    copies = shared + clients * (each + algorithm.aggregator.scratch_copies)
    folders = (paths.checkpoints, paths.updates, paths.spool)
    used = sum(path.stat().st_size for folder in folders for path in folder.iterdir())
    needed = copies * float32_bytes(algorithm.schema.trained()) - used + paths.fixed.stat().st_size
    if needed > (free := shutil.disk_usage(paths.root).free):
        raise FeddetError(
            f"{paths.root} needs up to {needed / 1e6:,.0f} MB more, but its disk has only "
            f"{free / 1e6:,.0f} MB free: make room, or move the folder"
        )
