"""`feddet aggregator`, `client` and `evaluator`: one service each."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from feddet.cli.options import Aggregator, Device, Listen, Metrics, MovedData, Run

_METRICS_PORT = 9464


def set_up_service(service: str) -> None:
    """Configure logging, and exit cleanly on a signal or when a parent `feddet run` has ended."""
    from feddet import logs
    from feddet.launch.children import follow_parent

    logs.configure(service)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    follow_parent()


def aggregator(run: Run, listen: Listen = None, metrics: Metrics = None) -> None:
    """Serve one run until it is finished."""
    set_up_service("aggregator")
    from feddet.runs.directory import RunDirectory
    from feddet.wire.addresses import Address
    from feddet_aggregator.server import serve

    address = Address.parse(listen or RunDirectory(run).invited_to() or "127.0.0.1")
    serve(run, address, Address.parse(metrics, _METRICS_PORT) if metrics else None)


def client(
    folder: Annotated[
        Path, typer.Argument(help="One client's folder, or a folder of them such as RUN/clients.")
    ],
    aggregator: Aggregator = None,
    data: MovedData = None,
    device: Device = None,
) -> None:
    """Train local partitions. Replicas share them out."""
    set_up_service("client")
    from feddet_client.hosting.host import serve
    from feddet_client.hosting.options import Options

    serve(folder, Options(aggregator, data, device))


def evaluator(
    folder: Annotated[Path, typer.Argument(help="The evaluator's folder, such as RUN/evaluator.")],
    aggregator: Aggregator = None,
    data: MovedData = None,
    device: Device = None,
) -> None:
    """Score each round on the central validation set."""
    set_up_service("evaluator")
    from feddet_evaluator.service import serve

    serve(folder, aggregator, data, device)
