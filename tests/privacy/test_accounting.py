"""ε against two calculations that share no code with Opacus."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from feddet import FeddetError
from feddet.config.loading import settings_of, validate
from feddet.federation.build import accountant
from feddet.launch.choices import _noise

DELTA = 1e-5


def private(**privacy):
    settings = {f"privacy.{key}": value for key, value in privacy.items()}
    return validate(
        {"rounds": 20, "train.steps": 5, "privacy.epsilon": 8, "privacy.delta": DELTA} | settings
    )


def epsilon_of(releases, config, sigma=None):
    return replace(accountant(config), sigma=sigma or config.privacy.sigma).epsilon_of(releases)


def can_afford(releases, config, sigma):
    return replace(accountant(config), sigma=sigma).can_afford(releases)


def least_noise(config):
    return _noise(config, None)["privacy.noise_multiplier"]


def by_integration(sigma, rate, steps):
    """Mironov et al. (2019), definition 3, on a grid; then theorem 21 of Balle et al. (2020)."""

    def at_order(order):
        z = np.linspace(-12 * sigma, order + 12 * sigma, 20_001)
        ratio = np.logaddexp(
            np.log(max(1 - rate, 1e-300)), np.log(rate) + (2 * z - 1) / 2 / sigma**2
        )
        moment = special.logsumexp(stats.norm.logpdf(z, 0, sigma) + order * ratio, b=z[1] - z[0])
        return (steps * moment - np.log(DELTA * order)) / (order - 1) + np.log1p(-1 / order)

    return optimize.minimize_scalar(at_order, bounds=(1.05, 200), method="bounded").fun


def exactly(sigma, releases):
    """Of the Gaussian mechanism (Balle and Wang, 2018)."""
    mu, phi = np.sqrt(releases) / sigma, stats.norm.cdf
    return optimize.brentq(
        lambda e: phi(mu / 2 - e / mu) - np.exp(e) * phi(-mu / 2 - e / mu) - DELTA, 0, 100
    )


@pytest.mark.parametrize(
    ("sigma", "rate", "releases"), [(1, 0.1, 20), (1.1, 0.004, 2000), (5, 0.1, 1), (20, 0.5, 40)]
)
def test_epsilon_per_image_is_that_of_the_sampled_gaussian(sigma, rate, releases):
    found = epsilon_of(releases, private(noise_multiplier=sigma, sample_rate=rate))
    assert found == pytest.approx(by_integration(sigma, rate, 5 * releases), rel=0.01)


@pytest.mark.parametrize(("sigma", "releases"), [(1, 1), (3, 20), (30, 100)])
def test_epsilon_per_client_is_a_little_over_the_true_one(sigma, releases):
    found = epsilon_of(releases, private(noise_multiplier=sigma, unit="client"))
    assert found == pytest.approx(by_integration(sigma, 1, releases), rel=0.01)
    assert 1 <= found / exactly(sigma, releases) < 1.12


@pytest.mark.parametrize("unit", ["image", "client"])
@pytest.mark.parametrize("epsilon", [0.2, 8])
def test_the_chosen_noise_lasts_the_run_and_no_longer(unit, epsilon):
    config = private(unit=unit, epsilon=epsilon)
    sigma = least_noise(config)
    assert can_afford(20, config, sigma)
    assert not can_afford(21, config, sigma)
    assert epsilon_of(0, config, sigma) == 0


def test_a_budget_that_no_noise_meets_is_refused():
    with pytest.raises(FeddetError, match="no noise brings this run within"):
        least_noise(private(epsilon=1e-4, unit="client"))


@pytest.mark.parametrize(("clients", "releases"), [(3, 20), (10, 6), (100, 2)])
def test_the_noise_is_for_the_rounds_that_a_sampled_client_will_take(clients, releases):
    sampled = {"participation.selection": "random", "participation.fraction": 0.1}
    config = validate(
        settings_of(private(unit="client")) | sampled | {"partition.clients": clients}
    )
    sigma = least_noise(config)
    assert [can_afford(releases + more, config, sigma) for more in (0, 1)] == [True, False]
