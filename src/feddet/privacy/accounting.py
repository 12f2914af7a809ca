"""What a client's releases cost, by Opacus's Rényi accountant. A release is one round's update."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache

from feddet.errors import FeddetError

# Opacus's own stop at 63, which is too low for an ε much under 1.
_HIGHER_ORDERS = [80, 96, 128, 192, 256, 384, 512]
_LEAST_NOISE, _MOST_NOISE = 0.1, 1e4


@dataclass(frozen=True)
class Accountant:
    """A release is `steps` steps of the Gaussian mechanism, Poisson-sampled at `sample_rate`."""

    epsilon: float  # the budget
    delta: float
    sample_rate: float
    steps: int
    sigma: float | None  # None until the run has been set up

    def epsilon_of(self, releases: int) -> float:
        assert self.sigma
        return _epsilon(self.sigma, self.sample_rate, self.steps * releases, self.delta)

    def can_afford(self, releases: int) -> bool:
        return self.epsilon_of(releases) <= self.epsilon

    def least_noise(self, releases: int) -> float:
        """The noise multiplier, to within 0.1%, at which the budget lasts so many releases."""
        low, high = _LEAST_NOISE, _MOST_NOISE
        if not replace(self, sigma=high).can_afford(releases):
            raise FeddetError(
                f"no noise brings this run within privacy.epsilon {self.epsilon:g}: raise it or "
                "privacy.delta, or shorten the run"
            )
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            is_enough = replace(self, sigma=middle).can_afford(releases)
            low, high = (low, middle) if is_enough else (middle, high)
        return high


@lru_cache(maxsize=8)  # the sites of one process ask the same questions in turn
def _epsilon(sigma: float, rate: float, steps: int, delta: float) -> float:
    from opacus.accountants import RDPAccountant  # seconds of imports, which the aggregator lacks

    accountant = RDPAccountant()
    accountant.history = [(sigma, rate, steps)] if steps else []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound holds at any order
        orders = [*RDPAccountant.DEFAULT_ALPHAS, *_HIGHER_ORDERS]
        return max(0.0, float(accountant.get_epsilon(delta, orders)))
