"""The runs that a federation is measured against: its images pooled, and each client's alone."""

from pathlib import Path

from feddet.config.loading import Settings, settings_of, validate
from feddet.config.model import Config
from feddet.config.training import USUAL_BATCH_SIZE
from feddet.config.unused import without_unused
from feddet.data.plan import plan_data
from feddet.detectors.registry import training_defaults
from feddet.errors import FeddetError
from feddet.federation.build import is_streamed
from feddet.launch.choices import epochs_per_round
from feddet.launch.request import rate_for_sync
from feddet.runs.directory import RunDirectory
from feddet.runs.results import ALONE_PREFIX, BASELINES_FOLDER, CENTRALIZED

# A baseline is ordinary training by one client, so whatever serves federation is switched off.
_ALONE = {
    "partition.clients": 1,
    "participation.min_clients": 1,
    "participation.selection": "all",
    "participation.quorum": None,
    "participation.deadline_s": None,
    "scoring.clients": False,
    "scoring.every": None,
    "strategy.mask_absent": None,
    "strategy.name": "fedavg",
    "strategy.server_lr": None,
    "strategy.server_momentum": 0,
    "strategy.server_optimizer": "sgd",
    "train.epochs": 1,
    "train.steps": None,
    "train.time_budget_s": None,
    "train.freeze_batchnorm_from": None,
    "transfer.preset": "exact",
}


def require_federation(config: Config) -> None:
    if config.partition.clients == 0:
        raise FeddetError(
            "baselines need the clients' images on this machine, but this run has only invited "
            "sites: leave out --baselines"
        )
    if len(config.self_labelling.clients) == config.partition.clients:
        raise FeddetError("baselines need a client that has labels: leave out --baselines")
    if config.partition.clients == 1 or config.partition.pooled_from:
        raise FeddetError(
            "a run with one client is its own baseline: raise partition.clients, or leave out "
            "--baselines"
        )


def baseline_configs(run: RunDirectory, config: Config) -> dict[Path, Config]:
    """Each baseline's config by its run directory, given the federation's resolved config."""
    require_federation(config)
    shares = plan_data(config).shares
    examples = {name: share.size for name, share in shares.items() if not share.labels_itself}
    sizes = [share.size for share in shares.values()]

    length, settings = _length(config, sizes), settings_of(config).items()
    unprotected = {k: v for k, v in settings if not k.startswith(("defence.", "privacy."))}

    if is_streamed(config) and config.train.lr == rate_for_sync(config.model.name):
        unprotected["train.lr"] = training_defaults(config.model.name)["lr"]

    configs = {}
    for client, count in [(None, sum(sizes)), *sorted(examples.items())]:
        root = run.root / BASELINES_FOLDER / (ALONE_PREFIX + client if client else CENTRALIZED)
        own = _ALONE | {
            "partition.pooled_from": len(sizes),
            "partition.only": client,
            "labels": {name: own for name, own in config.labels.items() if name == client},
            "participation.max_examples": max(count, config.participation.max_examples),
        }
        if RunDirectory(root).manifest_file.exists():  # A stored baseline keeps its thread count.
            own["train.threads"] = None
        configs[root] = without_unused(validate(unprotected | length | own))
    return configs


def _length(config: Config, sizes: list[int]) -> Settings:
    """A baseline's length: a round of one epoch for each epoch that the federation trains."""
    rounds = max(1, round(config.epochs or config.rounds * epochs_per_round(config, sizes)))
    # A batch may have been enlarged to save communication, so a baseline takes the usual one.
    own = config.train.batch_size or training_defaults(config.model.name).get("batch_size")
    usual = {
        "train.batch_size": min(own or USUAL_BATCH_SIZE, USUAL_BATCH_SIZE),
        "train.accumulate": 1,
    }
    chose_batch = config.strategy.name in ("fedsgd", "sync") and config.epochs
    is_open = not config.train.batch_size
    return {"epochs": None, "rounds": rounds} | (usual if chose_batch or is_open else {})
