"""Settings that have an effect only together with another."""

from collections.abc import Callable, Container, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from feddet.config.loading import FIELDS, settings_of, validate
from feddet.config.model import Config
from feddet.federation.registry import RULES


class Need(NamedTuple):
    key: str
    on: str  # the key whose value decides whether it is used
    is_met: Callable[[Any], object]
    condition: str

    def __str__(self) -> str:
        return f"{self.key} has no effect unless {self.on} is {self.condition}"


def _when(key: str, on: str, *values: str) -> Need:
    return Need(key, on, values.__contains__, " or ".join(values))


_NEEDS = [
    _when("strategy.mu", "strategy.name", "fedprox"),
    _when("partition.alpha", "partition.scheme", "dirichlet", "quantity"),
    _when("partition.pattern", "partition.scheme", "group"),
    _when("participation.fraction", "participation.selection", "random", "loss", "coverage"),
    _when("defence.faulty", "defence.rule", *(rule for rule in RULES if rule != "none")),
    _when("privacy.sample_rate", "privacy.unit", "image"),
    _when("scoring.backlog", "scoring.by", "auto", "evaluator"),
    _when("train.keep_moments", "strategy.name", "auto", "fedavg", "fedprox", "scaffold"),
    _when("train.backbone_lr_factor", "model.freeze", "none"),
    Need("defence.tolerance", "defence.gate", bool, "true"),
    Need("privacy.clip_norm", "privacy.epsilon", bool, "set"),
    Need("privacy.sample_rate", "privacy.epsilon", bool, "set"),
    Need("train.augment.crop_until", "train.augment.crop", bool, "above 0"),
    Need("train.augment.mosaic_until", "train.augment.mosaic", lambda p: p != 0, "above 0"),
]
# Setting up a run under differential privacy per image turns its epochs into steps.
_EPOCHS = Need("train.epochs", "train.steps", lambda steps: steps is None, "left out")


def unused(config: Config, also: Container[str] = ()) -> Iterator[Need]:
    """Of each setting that changes nothing, and differs from its default or is in `also`."""
    for need in _NEEDS if config.privacy.is_per_image else [*_NEEDS, _EPOCHS]:
        value, decider = attrgetter(need.key, need.on)(config)
        if (value != FIELDS[need.key].default or need.key in also) and not need.is_met(decider):
            yield need


def without_unused(config: Config) -> Config:
    defaults = {need.key: FIELDS[need.key].default for need in unused(config)}
    return validate(settings_of(config) | defaults)
