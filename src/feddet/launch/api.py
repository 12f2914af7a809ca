"""`feddet.init` and `feddet.run`, which the commands of the same names call."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from feddet.launch.baselines import baseline_configs, require_federation
from feddet.launch.request import ConfigSource, PathLike, output_of, refuse_unused, requested_config
from feddet.launch.setup import set_up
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
    """Make the run directory `out`, or check that it holds this run, and return its path.

    `config` is a recipe's name, a YAML file or a mapping, and `set` overrides its keys.
    """
    directory = output_of(config, out, data)
    console = Console(stderr=True, quiet=quiet)
    say = partial(console.out, highlight=False)
    requested = requested_config(config, directory, data, set or {}, say)
    if not directory.manifest_file.exists():
        refuse_unused(requested, config, set or {}, say)
    set_up(
        requested,
        directory,
        say=say,
        authority=Path(authority) if authority else None,
        clients=Path(clients_folder or directory.clients),
        evaluator=Path(evaluator_folder or directory.evaluator),
    )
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
    """Train a whole federation on this machine, continuing `out` if it holds the run already.

    With `baselines`, go on to train on the clients' pooled images, and on each client's alone.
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
