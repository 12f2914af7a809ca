"""The `feddet` command. Each subcommand imports what it needs only when it runs."""

import os
import sys
from itertools import pairwise
from typing import Annotated

import typer

from feddet.cli import data, doctor, models, results, runs, services, sites
from feddet.config.ultralytics_names import OUR_NAMES
from feddet.errors import ERROR_PREFIX, FeddetError
from feddet.machine import share_cores

app = typer.Typer(
    help="Train one object detector across sites that cannot share their images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    runs.run,
    results.results,
    runs.sweep,
    results.evaluate,
    results.report,
    models.predict,
    models.export,
    results.score,
    sites.invite,
    sites.join,
    doctor.doctor,
    sites.status,
    sites.revoke,
    runs.init,
    services.aggregator,
    services.client,
    services.evaluator,
):
    app.command()(command)
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("feddet"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    # NumPy does nothing here that threads would speed up, and its idle ones spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    share_cores()


def _refuse_ultralytics_arguments(words: list[str]) -> None:
    """Answer `imgsz=320` and `--imgsz 320` with our name, where Typer would only refuse them."""
    for before, word in pairwise(words) if words[:1] in (["run"], ["init"]) else ():
        name = word.removeprefix("--").partition("=")[0]
        is_value = before.startswith("--") and "=" not in before and not word.startswith("--")
        is_argument = word.startswith("--") or ("=" in word and not is_value)
        if is_argument and name in OUR_NAMES and not word.startswith("--data"):
            raise FeddetError(f"{word}: write this as --set {OUR_NAMES[name]}=VALUE")


def main() -> None:
    try:
        _refuse_ultralytics_arguments(sys.argv[1:])
        app(prog_name="feddet")
    except FeddetError as error:
        sys.exit(f"{ERROR_PREFIX}{error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"{ERROR_PREFIX}{where}{error.strerror or error}")
