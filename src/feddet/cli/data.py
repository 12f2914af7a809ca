"""`feddet data inspect`, `split` and `labels`."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from feddet.cli.options import AsJson
from feddet.errors import FeddetError

if TYPE_CHECKING:
    from feddet.data.problems import Problem

app = typer.Typer(
    help="Look into a data set, divide it, or export a site's labels.", no_args_is_help=True
)

DataPath = Annotated[Path, typer.Argument(help="A data set's folder, data.yaml or COCO file.")]

_WARNINGS_OF_A_KIND = 10


@app.command()
def inspect(
    path: DataPath,
    sheet: Annotated[
        Path | None, typer.Option(help="Draw some images with their boxes into this .png or .jpg.")
    ] = None,
    decode: Annotated[
        bool, typer.Option("--decode", help="Decode every image, to find truncated ones.")
    ] = False,
    image_size: Annotated[
        int | None,
        typer.Option(min=32, help="The train.image_size to judge objects at, if not the default."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help=f"List more than {_WARNINGS_OF_A_KIND} of each warning.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Count images and boxes, and list the problems. Exits with 1 if any would stop training."""
    from feddet.config.training import USUAL_IMAGE_SIZE
    from feddet.data import inspection

    size = image_size or USUAL_IMAGE_SIZE
    found = inspection.inspect(path, decode=decode, sheet=sheet, image_size=size)
    if as_json:
        typer.echo(json.dumps(asdict(found), indent=2))
    else:
        regions = f", {found.ignore_regions:,} ignore regions" if found.ignore_regions else ""
        _say(f"{path}: {found.format}, {found.images:,} images, {found.boxes:,} boxes{regions}")
        _print_table(["class", "boxes"], {name: [n] for name, n in found.classes.items()})
        _print_table(["split", "images"], {name: [n] for name, n in found.splits.items()})
        if found.pixel_range:
            _say(f"Its deep images become 8 bits by data.pixel_range={found.pixel_range}")
        _print_problems(found.problems, None if every else _WARNINGS_OF_A_KIND)
    if sheet:
        _say(f"Drew {sheet}", err=True)
    if not found.trainable:
        raise typer.Exit(1)


@app.command()
def split(
    path: DataPath,
    out: Annotated[Path, typer.Option(help="A new folder, which gets one folder for each site.")],
    scheme: Annotated[
        str | None,
        typer.Option(help="iid (the default), class-exclusive, dirichlet, quantity or group."),
    ] = None,
    clients: Annotated[
        int | None, typer.Option(min=1, help="How many sites. By default two, or one a group.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="The classes to keep, such as Truck,Cyclist.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as partition.alpha=1."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one folder for each site, and show which classes each has."""
    from feddet.config.loading import flatten, parse_assignments, validate
    from feddet.data import splitting

    options = {"partition.scheme": scheme, "partition.clients": clients, "classes": classes}
    given = flatten({key: value for key, value in options.items() if value is not None})
    config = validate(parse_assignments(assignments or []) | given)
    if config.partition.clients == 0:
        raise FeddetError("partition.clients is 0, but a split needs at least one site")
    result = splitting.split(path, out, config)
    for note in result.notes:
        _say(f"note: {note}", err=True)
    if as_json:
        typer.echo(json.dumps(asdict(result), indent=2))
        return
    rows = {
        name: [sum(folder.splits.values()), *folder.classes.values()]
        for name, folder in result.folders.items()
    }
    headings = ["images", *result.classes]
    if len(headings) > len(rows):  # The longer side runs down the page.
        columns = zip(headings, zip(*rows.values(), strict=True), strict=True)
        _print_table(["", *rows], {heading: list(counts) for heading, counts in columns})
    else:
        _print_table(["", *headings], rows)
    _say(f"Wrote {out}. To train on it: --data {out} --set partition.scheme=folders")


@app.command()
def labels(
    site: Annotated[
        Path, typer.Argument(help="A self-labelling client's folder, such as RUN/clients/NAME.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder, for the images and a COCO file.")],
) -> None:
    """Export the labels that a site has made with the global model, marked as model-labelled."""
    from feddet.data.model_labels import export_labels

    _say(f"Wrote {export_labels(site, out):,} model-labelled images to {out}")


def _print_problems(problems: "list[Problem]", most: int | None) -> None:
    from feddet.data.problems import by_kind

    for alike in by_kind(problems):
        shown = alike if alike[0].fatal else alike[:most]
        for problem in shown:
            _say(f"{'error' if problem.fatal else 'warning'}: {problem}")
        if hidden := len(alike) - len(shown):
            _say(f"  and {hidden:,} more like it; --all lists them")
    errors = sum(problem.fatal for problem in problems)
    counts = f"Errors, which stop training: {errors:,}. Warnings: {len(problems) - errors:,}."
    _say(counts if problems else "No problems.")


def _print_table(headings: Iterable[str], rows: dict[str, list[int]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(Text(_printable(heading)), justify="right" if index else "left")
    for name, counts in rows.items():
        table.add_row(Text(_printable(name)), *(f"{count:,}" for count in counts))
    if rows:
        Console(width=10_000).print(table)  # So wide that no number is cut short.


def _say(text: str, *, err: bool = False) -> None:
    typer.echo(_printable(text), err=err)


def _printable(text: str) -> str:
    """Escape terminal codes in a name, and letters that the output's encoding lacks."""
    plain = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return plain.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
