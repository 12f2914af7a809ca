"""`feddet evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from feddet.cli.models import Round, Run
from feddet.cli.options import AsJson, Device, DeviceChoice


def evaluate(
    run: Run,
    data: Annotated[
        Path | None, typer.Option(help="A data set to score on, if not the run's own.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to score on. By default, test.")
    ] = None,
    round_number: Round = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Score a run's model on its test split, or on another data set."""
    from rich.console import Console
    from rich.text import Text

    from feddet.inference.evaluation import evaluation_of
    from feddet.logs import printable
    from feddet.report.tables import score_table

    result = evaluation_of(run, data, split, round_number, device or DeviceChoice.AUTO)
    if as_json:
        typer.echo(result.score.model_dump_json())
        return
    table = score_table({"global": result.score})
    title = f"Round {result.round} on {result.subject}, {result.images:,} images"
    table.title = Text(printable(title), "table.title")
    Console().print(table)
