"""`feddet results`, `evaluate`, `score` and `report`."""

from pathlib import Path
from typing import Annotated

import rich
import typer

from feddet.cli.options import AsJson, Device, DeviceChoice, Round, Run


def results(run: Run, as_json: AsJson = False) -> None:
    """Show a run's scores and costs, round by round."""
    print_results(run, as_json=as_json, by_round=True)


def print_results(run: Path, *, as_json: bool, by_round: bool) -> None:
    from feddet.runs.directory import RunDirectory
    from feddet.runs.results import results

    found = results(run)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
        return

    from feddet.report import tables

    if by_round:
        rich.print(tables.rounds_table(found))
    rich.print(tables.latest_table(found) or "No round has been scored yet.")
    if gains := tables.baselines_table(found):
        rich.print(gains)
    for line in tables.protection_lines(found):
        typer.echo(line)
    for caveat in found.caveats:
        typer.echo(f"note: {caveat}")
    if found.best_round:
        partial = " (partial)" * bool(found.rounds[found.best_round - 1].absent)
        typer.echo(f"best round: {found.best_round}{partial}")
        if found.best_round != len(found.rounds):
            typer.echo("`predict` and `export` use that round, and not the last")
    typer.echo(f"weights: {found.weights_sha256}")
    if (scene := RunDirectory(run).scene).exists():
        typer.echo(f"one scene as each model sees it: {scene}")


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
    from feddet.inference.evaluation import evaluation_of
    from feddet.report.tables import literal, score_table

    result = evaluation_of(run, data, split, round_number, device or DeviceChoice.AUTO)
    if as_json:
        typer.echo(result.score.model_dump_json())
        return
    table = score_table({"global": result.score})
    title = f"Round {result.round} on {result.subject}, {result.images:,} images"
    table.title = literal(title, "table.title")
    rich.print(table)


def score(
    truth: Annotated[Path, typer.Option(help="A COCO annotation file.")],
    predictions: Annotated[Path, typer.Option(help="A COCO results file.")],
    confidence: Annotated[
        float, typer.Option(help="The confidence at which precision, recall and F1 are stated.")
    ] = 0.25,
    as_json: AsJson = False,
) -> None:
    """Score any detector's predictions with the evaluator's metrics."""
    from feddet.report.tables import score_table
    from feddet.scoring.coco_files import score_files

    result = score_files(truth, predictions, confidence)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        rich.print(score_table({predictions.stem: result}))


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run directories, or folders of them.")
    ],
    out: Annotated[
        Path, typer.Option(help="A new folder, or that of an earlier report to replace.")
    ] = Path("report"),
) -> None:
    """Write one HTML page about runs, with its plots, CSV files and TensorBoard scalars."""
    from feddet.report.writing import write_report

    typer.echo(f"Wrote {write_report(*runs, out=out)}")
