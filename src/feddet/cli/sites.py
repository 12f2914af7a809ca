"""`feddet invite`, `join`, `status` and `revoke`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import rich
import typer

from feddet.cli.options import Aggregator, AsJson, Device
from feddet.cli.services import set_up_service
from feddet.errors import FeddetError

Name = Annotated[str, typer.Argument(help="The site's name.")]
Run = Annotated[Path, typer.Option(envvar="FEDDET_RUN", help="The run directory.")]

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def invite(
    name: Name,
    run: Run = Path(),
    address: Annotated[
        str,
        typer.Option(
            metavar="HOST[:PORT]",
            envvar="FEDDET_PUBLIC_ADDRESS",
            help="How the site reaches this machine. By default, where the aggregator listens.",
        ),
    ] = "",
    expires: Annotated[str, typer.Option(help="The token's life, such as 30m, 12h or 7d.")] = "24h",
    aggregator: Aggregator = None,
) -> None:
    """Print a single-use token with which one site can join."""
    from feddet.runs.directory import RunDirectory
    from feddet.wire import tokens
    from feddet.wire.addresses import Address
    from feddet.wire.admin import Admin

    if not (life := re.fullmatch(r"([1-9]\d{0,3})([smhd])", expires.lower())):
        raise FeddetError(f"--expires {expires}: expected a length such as 30m, 12h or 7d")
    with Admin(run, aggregator) as admin:
        token = admin.invite(name, address, int(life[1]) * _SECONDS_IN[life[2]])
    typer.echo(f"The token points at {tokens.decode(token).address}.", err=True)
    listening = RunDirectory(run).invited_to()
    if listening and Address.parse(listening).is_loopback:
        advice = "for other machines, restart it with --listen 0.0.0.0:7700 and invite again"
        typer.echo(f"The aggregator listens only on {listening}: {advice}.", err=True)
    typer.echo("At the site, run `feddet join TOKEN --data PATH` with:", err=True)
    typer.echo(token)


def join(
    token: Annotated[
        str,
        typer.Argument(envvar="FEDDET_TOKEN", help="From `feddet invite`; - reads it from input."),
    ],
    data: Annotated[Path | None, typer.Option(help="This site's images.")] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="THEIRS=OURS", help="Map a class in this data to one of the run's."),
    ] = None,
    background: Annotated[
        str,
        typer.Option(metavar="CLASS,...", help="Classes in this data for the model to ignore."),
    ] = "",
    labels: Annotated[
        str, typer.Option(metavar="CLASS,...", help="The classes that it labels, if not all.")
    ] = "",
    unlabelled: Annotated[
        bool,
        typer.Option("--unlabelled", help="Label its images and videos with the global model."),
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(envvar="FEDDET_STATE", help="Where keys and training state are kept."),
    ] = None,
    aggregator: Aggregator = None,
    device: Device = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="By default, as many cores as are idle.")
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop the choices that earlier commands made.")
    ] = False,
) -> None:
    """Join a run as a site, and train on your own data. Run it again to resume.

    The site remembers its choices, so a restart needs only the token and any --state.
    """
    set_up_service("client")
    from feddet_client.hosting.enrolment import enrol
    from feddet_client.hosting.host import serve
    from feddet_client.hosting.options import Options

    if malformed := [pair for pair in rename or () if "=" not in pair]:
        raise FeddetError(f"--rename {malformed[0]}: expected THEIRS=OURS")
    renames = dict(pair.split("=", 1) for pair in rename or ())
    ignored, labelled = (
        [name.strip() for name in names.split(",") if name.strip()]
        for names in (background, labels)
    )
    if unlabelled and (labelled or renames or ignored):
        raise FeddetError(
            "--unlabelled reads no labels: leave out --labels and --rename, and any --background"
        )
    options = Options(
        aggregator, data, device, threads, renames, ignored, labelled, unlabelled, forget
    )
    serve(enrol(sys.stdin.read() if token == "-" else token, state, options), options)


def status(run: Run = Path(), aggregator: Aggregator = None, as_json: AsJson = False) -> None:
    """Show the round, each client, and whom the run is waiting for."""
    from google.protobuf.json_format import MessageToJson

    from feddet.report.progress import headline, member_table, partial_label
    from feddet.wire.admin import Admin

    with Admin(run, aggregator) as admin:
        now = admin.status()
    if as_json:
        typer.echo(
            MessageToJson(
                now, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            )
        )
        return
    typer.echo(headline(now))
    if now.HasField("map50"):
        typer.echo(f"mAP50 {now.map50:.3f} after round {now.scored_round}{partial_label(now)}")
    rich.print(member_table(now))


def revoke(name: Name, run: Run = Path(), aggregator: Aggregator = None) -> None:
    """Shut a site out, at once and for good."""
    from feddet.wire.admin import Admin

    with Admin(run, aggregator) as admin:
        admin.revoke(name)
    typer.echo(f"revoked {name}", err=True)
