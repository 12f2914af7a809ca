"""A sweep's runs on a Ray cluster. Each run is one task, and stays on one node."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from feddet.errors import FeddetError
from feddet.sweeps.jobs import Job, Progress, divide_cores
from feddet.sweeps.pending import Pending
from feddet.sweeps.results import score_on
from feddet.wire.addresses import Address

try:
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError:
    raise FeddetError("--ray needs Ray: install it with `pip install 'feddet[ray]'`") from None

Node = dict[str, Any]  # as `ray.nodes` describes one

_RAY_PORT = 6379
_CONNECT_S = 5
_CHECK_S = 120
_STOP_S = 15


def train_on_cluster(
    pending: Sequence[Pending],
    address: str,
    at_once: int | None,
    test_split: str | None,
    progress: Progress,
) -> None:
    with _connected(address):
        nodes = [node for node in ray.nodes() if node["Alive"] and _count(node, "CPU")]  # type: ignore[no-untyped-call]
        if not nodes:
            raise FeddetError(f"no node of the Ray cluster at {address} has a CPU: add one")
        with_gpus = [node for node in nodes if _count(node, "GPU")]
        if all(each.trial.config.train.device == "cpu" for each in pending):
            with_gpus = []
        nodes = with_gpus or nodes
        slots = sum(_count(node, "GPU" if with_gpus else "CPU") for node in nodes)
        at_once = min(at_once or slots, slots, len(pending))
        cores = [_count(node, "CPU") for node in nodes]
        jobs = divide_cores(pending, cores, at_once)
        if (most := max(job.cores for job in jobs)) > max(cores):
            raise FeddetError(
                f"a run needs {most} CPUs, but no node has more than {max(cores)}: "
                "lower train.threads"
            )
        _require_shared_files(nodes, jobs)
        progress.begin(f"up to {at_once} at a time on {len(nodes)} of Ray's nodes")
        _run(jobs, at_once, 1 if with_gpus else 0, test_split, progress)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if ray.is_initialized():  # The calling program made this connection, so it stays open.
        yield
        return
    try:
        if address != "auto":
            head = Address.parse(address, _RAY_PORT)
            # Ray itself would go on trying for many minutes.
            socket.create_connection((head.host, head.port), _CONNECT_S).close()
            address = str(head)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RayError) as error:
        raise FeddetError(
            f"no Ray cluster answers at {address} ({error}): start one with `ray start --head`"
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _count(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def _require_shared_files(nodes: Sequence[Node], jobs: Sequence[Job]) -> None:
    out = jobs[0].run.parent
    named = {
        Path(path)
        for config in (job.config for job in jobs)
        for path in (config.data.path, config.data.validation, config.model.weights)
        if path
    }
    inputs = sorted(path for path in named if path.is_absolute() and path.exists())
    # A folder of the same name is not enough: a node must see a file that was made just now.
    with tempfile.NamedTemporaryFile(dir=out, prefix=".shared-") as marker:
        asked = [
            ray.remote(_obstacle)
            .options(
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            .remote(Path(marker.name), inputs, version("feddet"))
            for node in nodes
        ]
        for node, answer in zip(nodes, asked, strict=True):
            try:
                obstacle = ray.get(answer, timeout=_CHECK_S)
            except RayError as error:
                obstacle = f"cannot run feddet ({_last_line(error)}): install it on every node"
            if obstacle:
                raise FeddetError(f"Ray's node {node['NodeManagerAddress']} {obstacle}")


def _obstacle(marker: Path, inputs: Sequence[Path], wanted_version: str) -> str | None:
    """Runs on a node, and returns why it cannot train, if there is a reason."""
    if version("feddet") != wanted_version:
        return f"has feddet {version('feddet')}: install {wanted_version}, as on this machine"
    if not os.access(marker, os.W_OK):
        return (
            f"does not share {marker.parent}: put --out on a file system that every node mounts "
            "at that path, and can write"
        )
    for path in inputs:
        if not os.access(path, os.R_OK):
            return f"cannot read {path}: the data and weights must be at one path on every node"
    return None


def _run(
    jobs: Sequence[Job], at_once: int, gpus: int, test_split: str | None, progress: Progress
) -> None:
    task = ray.remote(max_calls=1)(_attempt)  # a worker that ends gives its GPU's memory back
    waiting = list(reversed(jobs))
    running: dict[ray.ObjectRef[str | None], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.pop()
                reserved = task.options(num_cpus=job.cores, num_gpus=gpus, name=job.run.name)
                running[reserved.remote(job, test_split)] = job
            (ended,), _ = ray.wait(list(running))
            try:
                failure = ray.get(ended)
            except RayError as error:
                failure = _last_line(error)
            progress.ended(running.pop(ended).run.name, failure)
    finally:
        for unfinished in running:
            ray.cancel(unfinished)
        with suppress(RayError):
            ray.wait(list(running), num_returns=len(running), timeout=_STOP_S)


def _attempt(job: Job, test_split: str | None) -> str | None:
    """Runs on a node. It also scores the test split, while the task still holds a GPU."""
    failure = job.attempt()
    if test_split and not failure:
        score_on(test_split, job.run)
    return failure


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
