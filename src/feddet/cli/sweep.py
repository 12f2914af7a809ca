"""`feddet sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from feddet.cli.options import AsJson
from feddet.cli.runs import Assignments, Data, stoppable

if TYPE_CHECKING:
    from feddet.sweeps.outcome import SweepResults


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
    from feddet.sweeps.outcome import RunsFailed

    settings = parse_assignments(assignments or ())
    try:
        with stoppable("sweep"):
            results = api.sweep(file, out, data=data, set=settings, jobs=jobs, ray=ray)
    except RunsFailed as error:
        _print(error.results, as_json=as_json)
        raise
    _print(results, as_json=as_json)


def _print(results: "SweepResults", *, as_json: bool) -> None:
    if as_json:
        typer.echo(results.model_dump_json(indent=2))
        return

    from rich.console import Console

    from feddet.sweeps.table import sweep_table

    Console().print(sweep_table(results))
    for run in (run for variant in results.variants for run in variant.runs):
        for caveat in run.caveats:
            typer.echo(f"note: {run.path.name}: {caveat}")
