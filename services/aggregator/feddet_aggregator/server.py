"""Starts the aggregator on a run directory, and stops it when the run ends or on a signal."""

import asyncio
import contextlib
import json
import logging
import signal
import sqlite3
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from feddet import logs
from feddet.errors import FeddetError
from feddet.machine import keep_freed_memory
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.members import Role
from feddet.v1.admin_pb2_grpc import add_AdminServiceServicer_to_server
from feddet.v1.enrolment_pb2_grpc import add_EnrolmentServiceServicer_to_server
from feddet.v1.federation_pb2_grpc import add_FederationServiceServicer_to_server
from feddet.wire.addresses import Address
from feddet.wire.certificates import Authority
from feddet.wire.home import Home
from feddet.wire.transport import allow_many_connections
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.training import State
from feddet_aggregator.monitoring.metrics import RunCollector
from feddet_aggregator.rpc import listeners
from feddet_aggregator.rpc.admin_service import AdminService
from feddet_aggregator.rpc.authorization import Authorizer
from feddet_aggregator.rpc.driver import Driver
from feddet_aggregator.rpc.enrolment_service import EnrolmentService
from feddet_aggregator.rpc.federation_service import FederationService

log = logging.getLogger(__name__)

_WORKERS = 2
_FAREWELL_S = 30
_UNWINDING_S = 2


def serve(run: Path, listen: Address, metrics: Address | None) -> None:
    """Once it is listening, prints its addresses as one line of JSON."""
    directory = RunDirectory(run)
    logs.name_run(directory.read_manifest().id)
    allow_many_connections()
    keep_freed_memory()
    # gRPC logs this traceback of its own when a member dies just as its first task is written.
    logging.getLogger("grpc._cython.cygrpc").addFilter(
        lambda record: "ExecuteBatchError raised in core" not in str(record.msg)
    )
    with (
        directory.locked(),
        database.connect(directory) as connection,
        ThreadPoolExecutor(_WORKERS) as workers,
    ):
        try:
            asyncio.run(_serve(directory, connection, workers, listen, metrics))
        except OSError as error:
            raise FeddetError(
                f"cannot use {error.filename or run}: {error.strerror}. No committed round is "
                "lost: put that right, and start again"
            ) from error


async def _serve(
    directory: RunDirectory,
    connection: sqlite3.Connection,
    workers: Executor,
    listen: Address,
    metrics: Address | None,
) -> None:
    database.check(connection)
    driver = Driver(directory, connection, workers)
    lifecycle, authorizer = driver.lifecycle, Authorizer(driver.lifecycle)
    # The open round is back in place before any call is answered.
    await driver.until(lambda: lifecycle.training.state != State.PREPARING)

    authority = Authority.from_pem(directory.authority.read_bytes())
    main, enrolment, address = listeners.bind(listen, authority.issue_server(), authority)
    federation = FederationService(driver, authorizer, authority)
    admin = AdminService(lifecycle, authorizer, authority, address)
    enrolling = EnrolmentService(lifecycle.run, authorizer, authority)
    # The generated types do not cover handlers that write to their context.
    add_FederationServiceServicer_to_server(federation, main)  # type: ignore[arg-type]
    add_AdminServiceServicer_to_server(admin, main)  # type: ignore[arg-type]
    add_EnrolmentServiceServicer_to_server(enrolling, enrolment)  # type: ignore[arg-type]
    collector = RunCollector(lifecycle, authorizer)
    metrics = metrics and listeners.serve_metrics(metrics, collector)

    work = asyncio.create_task(_run_to_the_end(driver, collector if metrics else None))
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await listeners.start(main, ["FederationService", "AdminService"])
    await listeners.start(enrolment, ["EnrolmentService"])
    _announce(directory, address, metrics)

    endings: list[asyncio.Future[Any]] = [work, asyncio.create_task(stop.wait())]
    try:
        done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for ending in done:
            ending.result()
        log.info("stopped" if stop.is_set() else "the run is finished")
    finally:
        work.cancel()
        await asyncio.gather(work, main.stop(0.2), enrolment.stop(0.2), return_exceptions=True)
        stop.set()
        # gRPC's stop does not wait for its handlers, and logs a traceback if the loop ends them.
        if unwinding := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unwinding, timeout=_UNWINDING_S)


def _announce(directory: RunDirectory, address: Address, metrics: Address | None) -> None:
    enrolment = address.for_enrolment
    admin, local = Home(directory.admin), str(address.from_this_machine)
    admin.write_membership(admin.membership().model_copy(update={"address": local}))
    log.info("listening on %s, and for enrolment on %s", address, enrolment)
    ports = {"address": local, "enrolment": str(enrolment), "metrics": metrics and str(metrics)}
    print(json.dumps(ports), flush=True)


async def _run_to_the_end(driver: Driver, collector: RunCollector | None) -> None:
    """After the last score, stay until every member, and Prometheus, has heard of it."""
    await driver.until(lambda: driver.lifecycle.is_finished)
    run, finished_at = driver.lifecycle.run, time.monotonic()
    names = roster.names(run) + [Role.EVALUATOR] * (run.config.scoring.by == "evaluator")

    def all_have_heard() -> bool:
        present = set(names) - run.presence.absent(names)
        standings = (run.presence[name] for name in present)
        last_scrape = collector.last_scrape if collector else None
        scraped = last_scrape is None or last_scrape > finished_at
        return scraped and all(standing.said_goodbye for standing in standings)

    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(driver.until(all_have_heard), _FAREWELL_S)
