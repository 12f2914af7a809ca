"""Keeps the run directory's size within a bound that is known at the start."""

import asyncio
import shutil
from collections.abc import Mapping

from feddet.errors import FeddetError
from feddet.files import PARTIAL_SUFFIX
from feddet.runs.checkpoints import default_round
from feddet.runs.history import UpdateRecord
from feddet.tensors.schema import float32_bytes
from feddet.tensors.update import update_shapes
from feddet_aggregator.state import RunState


def prune(
    state: RunState, unscored: list[int], counted: Mapping[str, UpdateRecord]
) -> asyncio.Future[None]:
    """Delete what nothing needs, in the background. `unscored` still wait for their score."""
    run, config, committed = state.directory, state.config, state.history.committed()

    def latest(count: int) -> range:
        return range(committed + 1 - count, committed + 1)

    # The last round can be made again, and a client's own model is made, from the round's updates
    # and the checkpoint before.
    with_updates = {committed, *(unscored if config.scoring.clients else ())}
    numbers = {*latest(config.keep_checkpoints), *unscored, *(n - 1 for n in with_updates)}
    numbers.update(number for extension in state.manifest.extensions for number in extension.kept)
    numbers.add(default_round(run, state.history))
    # The starting weights may yet prove the best, until a trained round has been scored.
    numbers.update([0] if state.history.last_scored() == 0 else [])
    needed = {run.fixed, *map(run.checkpoint, numbers)}
    needed.update(map(run.carried, latest(2)), map(run.step, latest(state.coding.steps_kept)))
    needed.update(map(run.transcript, [committed, committed + 1]))
    for number in with_updates:
        needed.update(run.update(number, client) for client in state.history.updates(number))
    if state.manifest.has_variates:
        needed.update(run.update(record.round, client) for client, record in counted.items())

    unneeded = {*run.checkpoints.glob("round-*"), *run.updates.glob("round-*")} - needed

    def delete() -> None:
        for path in unneeded:
            path.unlink(missing_ok=True)

    return state.in_worker(delete)


def sweep_scratch(state: RunState) -> None:
    """Delete the half-written files of a process that was killed."""
    run = state.directory
    for folder in (run.checkpoints, run.updates, run.spool):
        folder.mkdir(exist_ok=True)
        for path in [*folder.glob(f".*{PARTIAL_SUFFIX}"), *folder.glob(".tmp*")]:
            path.unlink()


def empty_spool(state: RunState) -> None:
    for path in state.directory.spool.glob("*@*"):
        path.unlink(missing_ok=True)


def check_space(state: RunState) -> None:
    run, config, manifest = state.directory, state.config, state.manifest
    model = float32_bytes(manifest.tensors.trained())
    update = float32_bytes(update_shapes(manifest.tensors, variates=manifest.has_variates))
    clients = max(len(state.members.roster()), config.participation.min_clients)
    backlog = config.scoring.backlog
    # Those that wait for a score, the best, and the one under way.
    checkpoints = config.keep_checkpoints + (backlog + 1) * (1 + config.scoring.clients) + 2
    moments = 2 if config.strategy.name == "fedsgd" else bool(config.strategy.server_momentum)
    checkpoints += 3 * (moments + state.coding.is_lossy) + state.coding.is_lossy
    per_client = update * (2 + backlog * config.scoring.clients) + model * manifest.has_variates
    checkpoints += 2 * config.defence.gate  # its trial, and the one that replaces it
    per_client += model * (
        config.defence.rule not in ("none", "clip")
    )  # side by side, to be sorted
    folders = (run.checkpoints, run.updates, run.spool)
    used = sum(path.stat().st_size for folder in folders for path in folder.iterdir())
    needed = checkpoints * model + clients * per_client - (used - run.fixed.stat().st_size)
    if needed > (free := shutil.disk_usage(run.root).free):
        raise FeddetError(
            f"{run.root} needs up to {needed / 1e6:,.0f} MB more, but its disk has only "
            f"{free / 1e6:,.0f} MB free: make room, or move the folder"
        )
