"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class DeviceChoice(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Run = Annotated[Path, typer.Argument(help="The run directory.")]
Round = Annotated[
    int | None,
    typer.Option("--round", min=0, help="The round whose model to use, if not the best."),
]
Aggregator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", envvar="FEDDET_AGGREGATOR", help="Where the aggregator is."),
]
Device = Annotated[
    DeviceChoice | None,
    typer.Option(envvar="FEDDET_DEVICE", help="With cuda, a missing GPU is an error."),
]
Listen = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Where members connect; enrolment takes the next port. By default where sites were "
        "invited to, or else loopback.",
    ),
]
Metrics = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve Prometheus' metrics here.")
]
MovedData = Annotated[
    Path | None,
    typer.Option("--data", help="The run's data, if it lies elsewhere on this machine."),
]
