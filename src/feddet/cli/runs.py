"""`feddet run`, `init` and `sweep`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import rich
import typer

from feddet.cli.options import AsJson, Listen, Metrics
from feddet.cli.results import print_results

if TYPE_CHECKING:
    from feddet.sweeps.results import SweepResults

ConfigArgument = Annotated[
    str | None,
    typer.Argument(
        help="A YAML file or a recipe. By default: the config of the run in --out, else the "
        "default settings for --data, else the recipe demo."
    ),
]
Out = Annotated[Path | None, typer.Option(help="The run directory. By default runs/CONFIG.")]
Data = Annotated[Path | None, typer.Option(help="The data set.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]


@contextmanager
def stoppable(what: str) -> Iterator[None]:
    """Leave the block cleanly on Ctrl-C, on SIGTERM, or when a supervising parent ends."""
    from feddet.launch.children import follow_parent

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        follow_parent()
        yield
    except KeyboardInterrupt:
        typer.echo(f"stopped; the same command continues the {what}", err=True)
        raise typer.Exit(128 + signal.SIGINT) from None


def run(
    config: ConfigArgument = None,
    out: Out = None,
    data: Data = None,
    assignments: Assignments = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Client processes. Changes speed, not the result.")
    ] = None,
    listen: Listen = None,
    metrics: Metrics = None,
    baselines: Annotated[
        bool,
        typer.Option(
            "--baselines", help="Also train on the pooled images, and on each client's alone."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a whole federation on this machine, or continue one."""
    from feddet.config.loading import parse_assignments
    from feddet.launch import api
    from feddet.launch.request import output_of

    directory = output_of(config, out, data)
    with stoppable("run"):
        api.run(
            config,
            directory.root,
            data=data,
            set=parse_assignments(assignments or ()),
            processes=processes,
            listen=listen,
            metrics=metrics,
            baselines=baselines,
        )
    print_results(directory.root, as_json=as_json, by_round=False)


def init(
    config: ConfigArgument = None,
    out: Out = None,
    data: Data = None,
    assignments: Assignments = None,
    authority: Annotated[
        Path | None,
        typer.Option(help="Your own authority: its certificate and key in one PEM file."),
    ] = None,
    clients_folder: Annotated[
        Path | None,
        typer.Option(help="For the local clients' credentials. By default RUN/clients."),
    ] = None,
    evaluator_folder: Annotated[
        Path | None, typer.Option(help="For the evaluator's credentials. By default RUN/evaluator.")
    ] = None,
) -> None:
    """Make a run directory, for services that you start yourself."""
    from feddet.config.loading import parse_assignments
    from feddet.launch import api

    root = api.init(
        config,
        out,
        data=data,
        set=parse_assignments(assignments or ()),
        authority=authority,
        clients_folder=clients_folder,
        evaluator_folder=evaluator_folder,
    )
    typer.echo(f"ready for `feddet aggregator {root}`", err=True)


def sweep(
    file: Annotated[Path, typer.Argument(help="The sweep: a YAML file.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for its runs. By default runs/FILE.")
    ] = None,
    data: Data = None,
    assignments: Assignments = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="Runs at once. By default one, or all that fit the cluster."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Train on this Ray cluster, or `auto`. Every node must have --out and the data "
            "at the same paths.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train and compare variants of a config over several seeds, or continue doing so."""
    from feddet.config.loading import parse_assignments
    from feddet.sweeps import api
    from feddet.sweeps.results import RunsFailed

    settings = parse_assignments(assignments or ())
    try:
        with stoppable("sweep"):
            results = api.sweep(file, out, data=data, set=settings, jobs=jobs, ray=ray)
    except RunsFailed as error:
        _print_sweep(error.results, as_json=as_json)
        raise
    _print_sweep(results, as_json=as_json)


def _print_sweep(results: "SweepResults", *, as_json: bool) -> None:
    if as_json:
        typer.echo(results.model_dump_json(indent=2))
        return

    from feddet.sweeps.results import sweep_table

    rich.print(sweep_table(results))
    for run in (run for variant in results.variants for run in variant.runs):
        for caveat in run.caveats:
            typer.echo(f"note: {run.path.name}: {caveat}")
