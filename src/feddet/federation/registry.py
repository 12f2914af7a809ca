"""The stages that a config can name. A new stage is one file, and one line here."""

import pkgutil
from typing import Any

STRATEGIES = {
    "sync": "strategies.sync:Sync",
    "fedsgd": "strategies.fedsgd:FedSGD",
    "fedavg": "strategies.fedavg:FedAvg",
    "fedprox": "strategies.fedavg:FedProx",
    "scaffold": "strategies.scaffold:Scaffold",
}
CODECS = {
    "auto": "codecs.base:Auto",
    "exact": "codecs.base:Codec",
    "compact": "codecs.signs:Compact",
    "minimal": "codecs.signs:Minimal",
    "int8": "codecs.int8:Int8",
}
RULES = {
    "none": "aggregators.mean:Mean",
    "clip": "aggregators.robust:ClippedMean",
    "median": "aggregators.robust:Median",
    "trimmed-mean": "aggregators.robust:TrimmedMean",
    "multi-krum": "aggregators.robust:MultiKrum",
}
SERVER_OPTIMIZERS = {
    "sgd": "optimizers.sgd:ServerSGD",
    "fedadam": "optimizers.fedopt:FedAdam",
    "fedyogi": "optimizers.fedopt:FedYogi",
}


def stage_class(place: str) -> Any:
    """Imported only now, so that the config can list the names without importing the stages."""
    return pkgutil.resolve_name(f"feddet.federation.{place}")
