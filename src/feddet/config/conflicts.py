"""The settings that a protection cannot work with, and why."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from feddet.config.model import Config
from feddet.config.protection import MOST_IN_A_SECURE_SUM
from feddet.errors import FeddetError


class Conflict(NamedTuple):
    protection: str
    key: str
    reason: str

    def __str__(self) -> str:
        return f"{self.protection} cannot work with {self.key}: {self.reason}"


# A key, the test of a value that conflicts, and the reason.
_Rules = list[tuple[str, Callable[[Any], object], str]]


def _is(*values: object) -> Callable[[Any], bool]:
    return values.__contains__


_IS_LOSSY = _is("compact", "minimal")
_SECURE: _Rules = [
    ("strategy.name", _is("scaffold"), "SCAFFOLD shows the aggregator each client's variate"),
    ("defence.rule", lambda rule: rule != "none", "a robust rule must see each update"),
    ("defence.gate", bool, "the gate must see each update"),
    ("scoring.clients", bool, "a client's own model gives its update away"),
    ("transfer.preset", _IS_LOSSY, "a masked update is noise, which does not compress"),
    ("train.time_budget_s", bool, "a short update cannot be stretched once it is in the sum"),
    ("participation.selection", _is("loss"), "the losses are withheld"),
    (
        "participation.quorum",
        lambda quorum: (quorum or 0) > MOST_IN_A_SECURE_SUM,
        f"a sum has at most {MOST_IN_A_SECURE_SUM} clients",
    ),
]
_DIFFERENTIAL: _Rules = [
    ("participation.selection", _is("loss", "coverage"), "losses and class counts are withheld"),
    ("defence.gate", bool, "the gate needs each client's class counts, which are withheld"),
    ("scoring.by", _is("sites"), "a site's scores are withheld, so give data.validation"),
    ("train.time_budget_s", bool, "the steps that fit would tell of a site's images"),
    (
        "train.freeze_batchnorm_from",
        lambda first: first not in ("auto", 1),
        "BatchNorm's statistics are withheld, so it is frozen from round 1",
    ),
]
_PER_IMAGE: _Rules = [
    ("train.augment.mosaic", bool, "a mosaic puts one image into several gradients"),
    ("strategy.mask_absent", bool, "one image could change the mask, and so every gradient"),
    ("self_labelling.clients", bool, "which images are kept would tell of them"),
]
_PER_CLIENT: _Rules = [("strategy.name", _is("scaffold"), "no noise covers SCAFFOLD's variates")]
_SUM_ALONE: _Rules = [
    ("self_labelling.clients", bool, "one that is sure of nothing adds nothing to hide the rest in")
]
_SELF_LABELLING: _Rules = [
    ("strategy.name", _is("scaffold"), "a client that does not train has no control variate")
]
_DEFENDED: _Rules = [("strategy.name", _is("scaffold"), "SCAFFOLD's variates would get past it")]
_BY_COORDINATE: _Rules = [
    ("transfer.preset", _IS_LOSSY, "most values of a coded update are 0, and so is their middle")
]
_GATE: _Rules = [("scoring.by", _is("sites"), "it needs the evaluator, so give data.validation")]


def conflicts(config: Config) -> Iterator[Conflict]:
    privacy, defence = config.privacy, config.defence
    for protection, is_on, rules in [
        ("secure aggregation", privacy.is_secure, _SECURE),
        ("secure aggregation", privacy.is_secure and not privacy.is_per_client, _SUM_ALONE),
        ("differential privacy", privacy.is_differential, _DIFFERENTIAL),
        ("differential privacy per image", privacy.is_per_image, _PER_IMAGE),
        ("differential privacy per client", privacy.is_per_client, _PER_CLIENT),
        ("self-labelling", bool(config.self_labelling.clients), _SELF_LABELLING),
        ("a defence", defence.is_on, _DEFENDED),
        (f"the rule {defence.rule}", defence.rule in ("median", "trimmed-mean"), _BY_COORDINATE),
        ("the gate", defence.gate, _GATE),
    ]:
        for key, is_conflict, reason in rules if is_on else ():
            if is_conflict(attrgetter(key)(config)):
                yield Conflict(protection, key, reason)


def require_workable(config: Config) -> None:
    for conflict in conflicts(config):
        raise FeddetError(str(conflict))

    rules, defence, local = config.participation, config.defence, config.partition.clients
    fewest = max(defence.fewest, config.privacy.fewest)
    who = (
        "secure aggregation"
        if config.privacy.is_secure
        else f"the rule {defence.rule}, to withstand {defence.faulty} faulty,"
    )
    needs = f"{who} needs at least {fewest} clients in a round"
    if rules.quorum and rules.quorum < fewest:
        raise FeddetError(f"{needs}: raise participation.quorum from {rules.quorum}")
    # A client that labels itself may send nothing, and so cannot outvote a bad one.
    idle = len(config.self_labelling.clients) * (defence.rule != "none")
    if local and max(local, rules.min_clients, rules.quorum or 0) - idle < fewest:
        count = f"{local - idle} with labels" if idle else local
        raise FeddetError(
            f"{needs}, and the run has {count}: raise partition.clients, or set "
            f"participation.min_clients to {fewest + idle} and invite the rest"
        )
