"""Chooses the settings that a config leaves open, from the data that is on this machine."""

import math
from collections.abc import Iterable

import numpy as np

from feddet.config.loading import Settings, settings_of, validate
from feddet.config.model import Config
from feddet.config.training import USUAL_BATCH_SIZE
from feddet.data.plan import DataPlan
from feddet.data.sample import Share, census_of
from feddet.errors import FeddetError
from feddet.federation import build, census
from feddet.federation.selection import cohort_size
from feddet.federation.stage import Trait
from feddet.federation.step_plan import SiteSize

# Past this many rounds, FedSGD sends ever more bytes and gains almost no accuracy.
FEDSGD_ROUNDS = 600
_FEWEST_IMAGES_PER_CLIENT, _MOST_IMAGES_PER_STEP = 4, 256
_PIXELS_PER_PASS = 2**19
_FEDSGD_SCORES = 20
_FREEZE_AFTER = 0.08  # as a share of the run's rounds
_SKEW_THAT_MISLEADS_BATCHNORM = 0.4


def resolve_config(config: Config, plan: DataPlan) -> Config:
    if config.scoring.clients and not plan.validation:
        raise FeddetError(
            "scoring.clients needs a central validation set: set data.validation, or set "
            "scoring.clients to false"
        )
    if config.train.epochs == "auto" and (
        config.epochs or config.train.steps or not build.is_streamed(config)
    ):
        raise FeddetError("train.epochs can be `auto` only under `sync`, with no epochs or steps")
    counts_passes = build.is_streamed(config) and not config.train.steps
    if config.epochs and not (plan.shares or counts_passes or config.privacy.is_per_image):
        raise FeddetError(
            "epochs needs the clients' image counts, and invited sites' are not known yet: set "
            "rounds instead"
        )
    in_turn = _members, _strategy, _step, _rounds, _batchnorm, _scoring, _from_census, _noise
    for choose in in_turn:
        config = validate(settings_of(config) | choose(config, plan))
        build.require_workable(config)
    return config


def _members(config: Config, plan: DataPlan) -> Settings:
    return {
        "classes": plan.classes,
        "data.pixel_range": config.data.pixel_range or plan.pixel_range,
        "partition.clients": len(plan.shares),
    }


def _strategy(config: Config, plan: DataPlan) -> Settings:
    if build.is_streamed(config):
        return {"strategy.name": build.DEFAULT_STRATEGY}
    preset = config.transfer.preset
    return _named_strategy(config, plan) | {
        "transfer.preset": "exact" if preset == "auto" else preset
    }


def _named_strategy(config: Config, plan: DataPlan) -> Settings:
    """For `auto`, where a setting rules the default out."""
    if config.strategy.name != "auto":
        return {}
    # FedSGD spends a round on each step, so it suits Muon but not AdamW, which needs thousands.
    suits_fedsgd = config.epochs and config.train.optimizer == "muon" and len(plan.shares) > 1
    wants_local_steps = (
        config.train.steps
        or config.train.passes > 1
        or config.train.time_budget_s
        or config.strategy.steps_at_the_server
        or config.scoring.clients
        or config.transfer.preset not in ("auto", "exact")
        or config.defence.gate  # The gate could not tell one bad step from a score's noise.
        or config.privacy.is_per_client  # Each round spends some of the privacy budget.
    )
    if suits_fedsgd and not wants_local_steps:
        return {"strategy.name": "fedsgd"}
    # Without masking, a site that lacks a class would spend its round unlearning that class.
    masks = len(plan.shares) != 1 and config.strategy.mask_absent is not False
    masks = masks and not config.privacy.is_per_image
    return {"strategy.name": "fedavg", "strategy.mask_absent": config.strategy.mask_absent or masks}


def _step(config: Config, plan: DataPlan) -> Settings:
    train, is_fedsgd = config.train, config.strategy.name == "fedsgd"
    most = max(USUAL_BATCH_SIZE, _PIXELS_PER_PASS // train.image_size**2)
    if build.is_streamed(config):  # The aggregator sizes each step, unless the config does.
        return (
            {"train.batch_size": train.images_per_pass} if train.accumulate or train.steps else {}
        )
    batch_size, accumulate = train.images_per_pass, train.accumulate or 1
    steps = 1 if is_fedsgd else train.steps
    if config.privacy.is_per_image:  # Image counts are private, so they cannot set the steps.
        steps = steps or round(train.passes / config.privacy.sample_rate)
    elif is_fedsgd and config.epochs and not (train.accumulate or config.privacy.is_per_client):
        images = min(config.epochs * sum(_sizes(plan)) / FEDSGD_ROUNDS, _MOST_IMAGES_PER_STEP)
        each = max(
            _FEWEST_IMAGES_PER_CLIENT, images / (len(plan.shares) * config.participation.share)
        )
        accumulate = math.ceil(round(each) / (train.batch_size or most))
        batch_size = train.batch_size or round(each / accumulate)
    return {"train.batch_size": batch_size, "train.accumulate": accumulate, "train.steps": steps}


def _rounds(config: Config, plan: DataPlan) -> Settings:
    if not config.epochs:
        is_in_passes = not config.train.steps and config.train.epochs != "auto"
        if build.is_streamed(config) and is_in_passes:  # so that either length can extend it
            return {"epochs": config.rounds * epochs_per_round(config, [])}
        return {}
    if config.privacy.is_per_client and config.train.steps:
        raise FeddetError(
            "under differential privacy per client the image counts are withheld, so steps cannot "
            "be turned into epochs: set rounds"
        )
    return {"rounds": max(1, round(config.epochs / epochs_per_round(config, _sizes(plan))))}


def _batchnorm(config: Config, plan: DataPlan) -> Settings:
    if config.train.freeze_batchnorm_from != "auto":
        return {}
    if not build.declarations(config).allows(Trait.BATCHNORM_STATISTICS):
        return {"train.freeze_batchnorm_from": 1}
    skew = _class_skew(_labelled(plan), config)
    freezes = config.strategy.name == "fedsgd" and skew > _SKEW_THAT_MISLEADS_BATCHNORM
    # BatchNorm's running statistics take about ten rounds to forget their initial values.
    first = 1 + max(10, round(_FREEZE_AFTER * config.rounds))
    return {"train.freeze_batchnorm_from": first if freezes else None}


def _scoring(config: Config, plan: DataPlan) -> Settings:
    usual = math.ceil(config.rounds / _FEDSGD_SCORES) if config.strategy.name == "fedsgd" else 1
    return {
        "scoring.by": "evaluator" if plan.validation else "sites",
        "scoring.every": config.scoring.every or usual,
    }


def _from_census(config: Config, plan: DataPlan) -> Settings:
    """Left to the aggregator's census, if the run is to wait for invited sites."""
    if build.is_streamed(config) and len(plan.shares) < config.participation.min_clients:
        return {}
    samples = [sample for share in _labelled(plan) for sample in share.train]
    if not build.is_streamed(config):
        samples = samples or plan.validation
    # The config is public, so under differential privacy it must not depend on the boxes.
    chosen = census_of([] if config.privacy.is_differential else samples).augmentation(config)
    if config.privacy.is_differential and config.train.augment.mosaic is None:
        chosen["train.augment.mosaic"] = 0
    sites = {name: SiteSize(share.size) for name, share in plan.shares.items()}
    return chosen | census.length(sites, config)


def _noise(config: Config, plan: DataPlan) -> Settings:
    if not (accountant := build.accountant(config)):
        return {}
    if config.privacy.noise_multiplier is None:
        # Invited sites have yet to join, so this is only a lower bound on the number of clients.
        clients = max(config.partition.clients or 0, config.participation.min_clients)
        cohort = cohort_size(
            clients, config.participation, build.declarations(config).fewest_clients
        )
        releases = math.ceil(config.rounds * min(clients, cohort) / clients)
        return {"privacy.noise_multiplier": accountant.least_noise(releases)}
    if not accountant.can_afford(1):
        raise FeddetError(
            f"one round would cost an epsilon of {accountant.epsilon_of(1):.3g}: raise "
            "privacy.epsilon, or leave out privacy.noise_multiplier"
        )
    return {}


def epochs_per_round(config: Config, sizes: list[int]) -> float:
    """How many passes over all the images one round makes. `sizes` has each client's count."""
    train = config.train
    if config.privacy.is_per_image:
        return (train.steps or 1) * config.privacy.sample_rate * config.participation.share
    passes = train.steps and train.steps * train.images_per_step * len(sizes) / sum(sizes)
    return (passes or train.passes) * config.participation.share


def _sizes(plan: DataPlan) -> list[int]:
    return [share.size for share in plan.shares.values()]


def _labelled(plan: DataPlan) -> list[Share]:
    return [share for share in plan.shares.values() if not share.labels_itself]


def _class_skew(shares: Iterable[Share], config: Config) -> float:
    """The share of the boxes that would have to change class for all clients to have one mix."""
    boxes = np.array([share.class_boxes(config) for share in shares])  # (clients, classes)
    if not boxes.any():
        return 0
    even = np.outer(boxes.sum(1), boxes.sum(0)) / boxes.sum()
    return float(np.abs(boxes - even).sum() / 2 / boxes.sum())
