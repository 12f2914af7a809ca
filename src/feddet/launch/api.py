"""`feddet.init` and `feddet.run`, which the commands of the same names call."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from feddet.launch.baselines import baseline_configs, require_federation
from feddet.launch.credentials import issue_credentials, read_authority
from feddet.launch.request import ConfigSource, PathLike, output_of, refuse_unused, requested_config
from feddet.launch.setup import continue_run, create_run
from feddet.launch.supervisor import supervise
from feddet.report.progress import ProgressDisplay
from feddet.runs.results import Results, results
from feddet.wire.addresses import Address


def init(
    config: ConfigSource = None,
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    authority: PathLike | None = None,
    clients_folder: PathLike | None = None,
    evaluator_folder: PathLike | None = None,
    quiet: bool = False,
) -> Path:
    """Make a run directory for services that you start yourself. Nothing is trained.

    If `out` holds the run already, it is checked, and expired credentials are renewed.

    Args:
        config: A recipe's name, a YAML file or a mapping of settings. By default it is the config
            of the run in `out`, else the default settings for `data`, else the recipe `demo`.
        out: The run directory. By default a folder in `runs`, named after `config` or `data`.
        data: The data set: a folder, a `data.yaml` or a label file.
        set: Settings that override those of `config`, such as `{"train.image_size": 320}`.
        authority: Your own certificate authority: its certificate and key in one PEM file.
        clients_folder: Where the local clients' credentials go. By default `out/clients`.
        evaluator_folder: Where the evaluator's credentials go. By default `out/evaluator`.
        quiet: Print nothing.

    Returns:
        The path of the run directory.
    """
    directory = output_of(config, out, data)
    console = Console(stderr=True, quiet=quiet)
    say = partial(console.out, highlight=False)
    requested = requested_config(config, directory, data, set or {}, say)
    if is_new := not directory.manifest_file.exists():
        refuse_unused(requested, config, set or {}, say)
    set_up = create_run if is_new else continue_run
    own_authority = read_authority(Path(authority)) if authority else None
    manifest = set_up(requested, directory, say, own_authority)
    clients = Path(clients_folder or directory.clients)
    issue_credentials(directory, manifest, clients, Path(evaluator_folder or directory.evaluator))
    return directory.root


def run(
    config: ConfigSource = None,
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    processes: int | None = None,
    listen: str | None = None,
    metrics: str | None = None,
    baselines: bool = False,
    quiet: bool = False,
) -> Results:
    """Train a whole federation on this machine, or continue the one in `out`.

    Args:
        config: A recipe's name, a YAML file or a mapping of settings, as for `init`.
        out: The run directory. By default a folder in `runs`, named after `config` or `data`.
        data: The data set: a folder, a `data.yaml` or a label file.
        set: Settings that override those of `config`. A greater length extends a run.
        processes: How many processes host the clients. It changes the speed, not the result.
        listen: The `HOST:PORT` at which members connect. Enrolment takes the next port. By default
            it is where sites were invited to, or else a free port on loopback.
        metrics: The `HOST:PORT` at which to serve Prometheus' metrics, if any.
        baselines: Afterwards train on the clients' pooled images, and on each client's alone.
        quiet: Print nothing.

    Returns:
        The finished run's scores and costs, round by round, and those of its baselines.
    """
    for address in filter(None, (listen, metrics)):
        Address.parse(address)
    directory = output_of(config, out, data)
    if baselines:
        require_federation(requested_config(config, directory, data, set or {}))
    init(config, directory.root, data=data, set=set, quiet=quiet)
    resolved = directory.read_manifest().config
    to_compare = baseline_configs(directory, resolved) if baselines else {}
    console = Console(stderr=True, quiet=quiet, soft_wrap=True)
    with ProgressDisplay(console) as display:
        supervise(
            directory, resolved, display.show, processes=processes, listen=listen, metrics=metrics
        )
    if (last := directory.read_manifest().config.rounds) < resolved.rounds:
        console.out(f"stopped after round {last}: the privacy budget is used up", highlight=False)
    for number, (root, baseline) in enumerate(to_compare.items(), 1):
        console.out(f"baseline {number} of {len(to_compare)}: {root.name}", highlight=False)
        run(baseline.model_dump(mode="json"), root, quiet=quiet)
    return results(directory.root)
