"""`feddet run`, `init` and `results`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from feddet.cli.options import AsJson, Listen, Metrics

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
    """Ctrl-C, SIGTERM and the end of a supervising parent all unwind the block, and say so."""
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
    _print_results(directory.root, as_json=as_json, by_round=False)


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


def results(
    run: Annotated[Path, typer.Argument(help="The run directory.")], as_json: AsJson = False
) -> None:
    """Show a run's scores and costs, round by round."""
    _print_results(run, as_json=as_json, by_round=True)


def _print_results(run: Path, *, as_json: bool, by_round: bool) -> None:
    from feddet.runs.directory import RunDirectory
    from feddet.runs.results import results

    found = results(run)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return

    from rich.console import Console

    from feddet.report.summary import baselines_table, latest_table, protection_lines, rounds_table

    console = Console()
    if by_round:
        console.print(rounds_table(found))
    console.print(latest_table(found) or "No round has been scored yet.")
    if gains := baselines_table(found):
        console.print(gains)
    for line in protection_lines(found):
        typer.echo(line)
    for caveat in found.caveats:
        typer.echo(f"note: {caveat}")
    if found.best_round:
        partial = " (partial)" * bool(found.rounds[found.best_round - 1].absent)
        typer.echo(f"best round: {found.best_round}{partial}")
    typer.echo(f"weights: {found.weights_sha256}")
    if (scene := RunDirectory(run).scene).exists():
        typer.echo(f"one scene as each model sees it: {scene}")
