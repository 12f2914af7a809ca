"""How many steps a round of `sync` has, and how many images each site takes in one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

from feddet.config.model import Config
from feddet.federation.stage import MAX_STRETCH

FEWEST_HIDING = 32  # of the other sites' images in a sum, whoever looks at it
STEPS_IN_A_RUN = 500  # More send more bytes, and gain almost no accuracy.
_STEPS_TO_CONVERGE = 300
_MOST_IMAGES_PER_STEP = 256
_SLOW = 2.0  # times the usual seconds for an image


@dataclass(frozen=True)
class SiteSize:
    examples: int
    seconds_per_image: float | None = None
    is_invited: bool = False


Sites = Mapping[str, SiteSize]


def steps_in_round(sites: Sites, config: Config) -> int:
    if config.train.steps:
        return config.train.steps
    images, passes = sum(site.examples for site in sites.values()), _passes(config)
    run = config.rounds * passes * images
    wanted = min(run / STEPS_IN_A_RUN, _MOST_IMAGES_PER_STEP)
    if config.train.accumulate:
        wanted = len(sites) * config.train.images_per_step
    return max(1, math.floor(passes * images / min(images, max(wanted, _least_step(sites)))))


def passes_to_converge(sites: Sites, rounds: int) -> int:
    """In each round, of a run whose length was not given."""
    steps_in_a_pass = max(1, sum(site.examples for site in sites.values()) / _least_step(sites))
    return max(1, round(_STEPS_TO_CONVERGE / (rounds * steps_in_a_pass)))


def batch_sizes(sites: Sites, steps: int, config: Config) -> dict[str, int]:
    """Each site gets through its images in the round, unless it is slow."""
    sizes = {}
    for name, site in sorted(sites.items()):
        size = math.ceil(_passes(config) * site.examples / steps)
        sizes[name] = min(
            site.examples, config.train.images_per_step if config.train.steps else size
        )
    slow = _slow_sites(sites)
    pace_s = max(sizes[n] * (s.seconds_per_image or 0) for n, s in sites.items() if n not in slow)
    for name, seconds in slow.items():
        sizes[name] = max(1, min(sizes[name], math.floor(pace_s / seconds)))
    return _hiding(sizes, sites, slow)


def weights_kept(
    sites: Sites, sizes: Mapping[str, int], steps: int, config: Config
) -> dict[str, float]:
    """A slow site keeps its weight, up to the point where its few images would swamp the sum."""
    usual = batch_sizes(
        {name: SiteSize(site.examples) for name, site in sites.items()}, steps, config
    )
    return {name: min(1, MAX_STRETCH * sizes[name] / usual[name]) for name in sites}


def _passes(config: Config) -> float:
    """Over the images of a round's sites."""
    if config.epochs:
        return config.epochs / (config.rounds * config.participation.share)
    return config.train.passes


def _least_step(sites: Sites) -> float:
    """Among sites of one size, the images in a step that hides them all."""
    return FEWEST_HIDING * len(sites) / max(1, len(sites) - 1)


def _slow_sites(sites: Sites) -> dict[str, float]:
    """No local client counts as slow, so that the load does not change a run's result."""
    known = {n: s.seconds_per_image for n, s in sites.items() if s.seconds_per_image}
    usual = median_low(known.values() or [0.0])
    return {n: own for n, own in known.items() if own > _SLOW * usual and sites[n].is_invited}


def _hiding(sizes: dict[str, int], sites: Sites, slow: Mapping[str, float]) -> dict[str, int]:
    """Raise the batches until, with any one site's taken away, enough of the others' are left.

    A site could subtract its own term from what it learns of a sum. Whoever runs the aggregator
    could subtract those of all the local clients.
    """
    names = sorted(sites)
    viewers = sorted(names, key=sizes.__getitem__, reverse=True)
    viewers = viewers if len(viewers) <= FEWEST_HIDING else []  # else each has one image at least
    groups = [[name for name in names if name != viewer] or names for viewer in viewers]
    for others in [*groups, [name for name in names if sites[name].is_invited]]:
        for _ in range(FEWEST_HIDING - sum(sizes[name] for name in others)):
            if room := [name for name in others if sizes[name] < sites[name].examples]:
                sizes[min(room, key=lambda n: (n in slow, sizes[n] / sites[n].examples))] += 1
    return sizes
