"""What a client's releases cost, by Opacus's Rényi accountant. A release is one round's update.

Per image, a release is `train.steps` steps of the Poisson-sampled Gaussian mechanism. Per client it
is one Gaussian mechanism, with no gain from sampling, since the aggregator knows whom it picked.
"""

import math
import warnings
from functools import lru_cache

from opacus.accountants import RDPAccountant

from feddet.config.model import Config
from feddet.errors import FeddetError
from feddet.federation.selection import cohort_size

# Opacus's own stop at 63, which is too low for an ε much under 1.
_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512]
_LEAST_NOISE, _MOST_NOISE = 0.1, 1e4


def epsilon_of(releases: int, config: Config, sigma: float | None = None) -> float:
    privacy = config.privacy
    rate, steps = (privacy.sample_rate, config.train.steps) if privacy.is_per_image else (1.0, 1)
    assert steps
    assert privacy.delta
    return _epsilon(sigma or privacy.sigma, rate, steps * releases, privacy.delta)


def can_afford(releases: int, config: Config, sigma: float | None = None) -> bool:
    return epsilon_of(releases, config, sigma) <= (config.privacy.epsilon or math.inf)


def least_noise(config: Config) -> float:
    """The noise multiplier, to within 0.1%, at which the budget lasts the run."""
    # With invited sites to come, their number is known only to be at least this.
    clients = max(config.partition.clients or 0, config.participation.min_clients)
    cohort = min(clients, cohort_size(clients, config.participation, config.fewest_updates))
    releases = math.ceil(config.rounds * cohort / clients)
    low, high = _LEAST_NOISE, _MOST_NOISE
    if not can_afford(releases, config, high):
        raise FeddetError(
            f"no noise brings this run within privacy.epsilon {config.privacy.epsilon:g}: raise "
            "it or privacy.delta, or shorten the run"
        )
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if can_afford(releases, config, middle) else (middle, high)
    return high


@lru_cache(maxsize=8)  # the sites of one process ask the same questions in turn
def _epsilon(sigma: float, rate: float, steps: int, delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = [(sigma, rate, steps)] if steps else []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound holds at any order
        return max(0.0, float(accountant.get_epsilon(delta, _ORDERS)))
