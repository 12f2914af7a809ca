"""A whole federation on this machine: the same services as in a deployment, on loopback."""

import json
import time
from collections.abc import Callable
from contextlib import suppress

import grpc

from feddet.config.model import Config
from feddet.launch.children import Child, Children
from feddet.machine import cores
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from feddet.v1 import admin_pb2
from feddet.wire.admin import Admin
from feddet.wire.home import Home

_ANY_LOOPBACK_PORT = "127.0.0.1:0"
_POLL_S = 0.25
_PROCESSES_PER_GPU = 2
_PROCESSES_ANYWHERE = 2


def supervise(
    run: RunDirectory,
    config: Config,
    show: Callable[[admin_pb2.GetStatusResponse], None],
    *,
    processes: int | None = None,
    listen: str | None = None,
    metrics: str | None = None,
) -> None:
    """Return when the run is finished. If a service fails, stop the rest and raise its cause."""
    if _is_finished(run):
        return
    with Children(run.logs) as children:
        listen = listen or run.invited_to() or _ANY_LOOPBACK_PORT
        options = ["--listen", listen, *(["--metrics", metrics] if metrics else [])]
        aggregator = children.start("aggregator", "aggregator", run.root, *options)
        address = _address_of(aggregator)
        count = min(processes or _process_count(config), config.partition.clients or 0)
        for index in range(1, count + 1):
            children.start(f"client-{index}", "client", run.clients, "--aggregator", address)
        if config.scoring.by == "evaluator":
            children.start("evaluator", "evaluator", run.evaluator, "--aggregator", address)

        with Admin(run.root, address) as admin:
            while True:
                ended = children.ended()
                if ended and _is_finished(run):
                    if aggregator in ended:
                        return
                elif ended := [c for c in ended if not _was_revoked(c, run)]:
                    raise ended[0].failure()
                with suppress(grpc.RpcError):  # A failed aggregator is noticed by its exit.
                    show(admin.stub.GetStatus(admin_pb2.GetStatusRequest(), timeout=2))
                time.sleep(_POLL_S)


def _is_finished(run: RunDirectory) -> bool:
    config = run.read_manifest().config  # A used-up privacy budget may have shortened the run.
    with database.connect(run) as connection:
        return History(connection).is_finished(config.rounds)


def _was_revoked(child: Child, run: RunDirectory) -> bool:
    """Whether this is a client process that ended because every local client was revoked."""
    homes = (Home(path.parent) for path in run.clients.glob("*/member.json"))
    return child.name.startswith("client") and all(home.finished_file.exists() for home in homes)


def _address_of(aggregator: Child) -> str:
    assert aggregator.process.stdout
    if not (line := aggregator.process.stdout.readline()):
        raise aggregator.failure()
    return str(json.loads(line)["address"])


def _process_count(config: Config) -> int:
    count = min(max(1, cores() // (config.train.threads or 1)), config.partition.clients or 0)
    if count <= _PROCESSES_ANYWHERE or config.train.device == "cpu":
        return count
    import torch

    return min(count, _PROCESSES_PER_GPU * torch.cuda.device_count() or count)
