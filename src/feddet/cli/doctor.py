"""`feddet doctor`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from feddet.cli.options import Aggregator, AsJson, Device
from feddet.errors import FeddetError

if TYPE_CHECKING:
    from feddet.doctor.checks import Finding


def doctor(
    token: Annotated[
        str | None,
        typer.Argument(envvar="FEDDET_TOKEN", help="An invitation to try. It stays unused."),
    ] = None,
    aggregator: Aggregator = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Try this machine: its disk, device, precision and speed, and with a token its way in."""
    findings = []
    for finding in _findings(token, aggregator, device or "auto"):
        findings.append(finding)
        if not as_json:
            typer.echo(f"{finding.verdict:8}{finding.check:12}{finding.detail}")
    if as_json:
        typer.echo(json.dumps({"checks": [each.model_dump() for each in findings]}))
    if failed := [each.check for each in findings if each.verdict == "failed"]:
        raise FeddetError(f"these checks failed: {', '.join(failed)}")


def _findings(token: str | None, aggregator: str | None, device: str) -> Iterator["Finding"]:
    from feddet.doctor import checks
    from feddet.wire import tokens
    from feddet.wire.addresses import Address

    if token:
        invitation = tokens.decode(token)
        yield from checks.aggregator(invitation, Address.parse(aggregator or invitation.address))
    yield (disk := checks.disk())
    if disk.verdict == "failed":  # the trial's scenes are kept there
        return
    from feddet.doctor.training import training

    try:
        yield from training(device)
    except (FeddetError, RuntimeError) as error:  # torch's, from a driver or a library
        yield checks.Finding(check="device", verdict="failed", detail=str(error).partition("\n")[0])
