"""Whole rounds of each algorithm, on problems fᵢ(w) = ½ Σ aᵢ(w − bᵢ)² of unequal curvature."""

import numpy as np
import pytest
import torch

from feddet.config.model import Config
from feddet.config.training import TrainConfig
from feddet.federation.schedule import learning_rate
from feddet.federation.strategies.base import LocalResult
from feddet.tensors.schema import Schema
from feddet.training.optimizer import LocalOptimizer
from tests.support.stages import Simulation

EXAMPLES = {"a": 10, "b": 30, "c": 20}
P = np.array([[10], [30], [20]]) / 60
A = np.array([[4.0, 0.5, 1.0], [0.4, 3.0, 1.0], [1.0, 0.6, 5.0]])
B = np.array([[1.0, -2.0, 0.5], [-1.0, 1.0, 2.0], [2.0, -1.0, -1.5]])
OPTIMUM = (P * A * B).sum(0) / (P * A).sum(0)
STEPS, LR, MU = 10, 0.05, 2.0

PLAIN = {"weight_decay": 0, "clip_norm": None, "warmup": 0, "lr": LR}
SGD = TrainConfig(optimizer="sgd", momentum=0, final_lr_factor=1, **PLAIN)
MOMENTUM = TrainConfig(optimizer="sgd", momentum=0.5, **PLAIN)
ADAMW = TrainConfig(optimizer="adamw", final_lr_factor=0.2, **PLAIN)


class Quadratic:
    """One client's trainer: feddet's own optimizer, on gradients that need no network."""

    def __init__(self, schema, train, a, b, steps):
        self.w = torch.zeros(len(a), requires_grad=True)
        self.optimizer = LocalOptimizer({"w": self.w}, schema, train)
        self.a, self.b, self.steps, self.lr = a, b, steps, train.lr

    def solve(self, problem):
        self.w.data.copy_(torch.from_numpy(problem.weights["w"]))
        self.optimizer.begin(problem, self.optimizer.moments())
        for _ in range(self.steps):
            self.w.grad = torch.from_numpy(self.a * (self.w.detach().numpy() - self.b)).float()
            assert self.optimizer.step(self.lr, 0)
        delta = {"w": self.w.detach().numpy() - problem.weights["w"]}
        return LocalResult(delta, self.optimizer.mean_gradient(self.steps))


def federate(
    name, train, rounds, a=A, b=B, steps=(STEPS,) * 3, preset="exact", secure=False, **strategy
):
    """The global weights after `rounds`."""
    config = Config(
        rounds=rounds,
        train=train,
        strategy={"name": name, "mu": MU, **strategy},
        transfer={"preset": preset},
        privacy={"secure_aggregation": secure},
    )
    schema = Schema.model_validate({"w": {"shape": [a.shape[1]], "kind": "parameter"}})
    trainers = {c: Quadratic(schema, train, a[i], b[i], steps[i]) for i, c in enumerate(EXAMPLES)}
    for trainer in trainers.values():
        trainer.completed = trainer.steps / max(steps)
    simulation = Simulation(config, schema, {"w": np.zeros(a.shape[1], np.float32)}, EXAMPLES)
    for number in range(rounds):
        for trainer in trainers.values():
            trainer.lr = learning_rate(number / rounds, train)
        simulation.round(trainers)
    return simulation.weights["w"]


def error(w):
    return np.abs(w - OPTIMUM).max()


@pytest.mark.parametrize(("name", "mu"), [("fedavg", 0), ("fedprox", MU)])
@pytest.mark.parametrize("rounds", [1, 3, 40])
def test_fedavg_and_fedprox_follow_their_closed_form(name, mu, rounds):
    # K steps on fᵢ + ½μ‖w − x‖² move a client this share of the way from x to bᵢ.
    pull = P * (1 - (1 - LR * (A + mu)) ** STEPS) * A / (A + mu)
    fixed_point = (pull * B).sum(0) / pull.sum(0)
    expected = fixed_point * (1 - (1 - pull.sum(0)) ** rounds)

    np.testing.assert_allclose(federate(name, SGD, rounds), expected, atol=1e-5)


@pytest.mark.parametrize("rounds", [1, 2, 6])
def test_scaffold_under_plain_sgd_is_option_two_of_the_paper(rounds):
    x, c, own = np.zeros(3), np.zeros(3), np.zeros((3, 3))
    for _ in range(rounds):
        y = np.tile(x, (3, 1))
        for _ in range(STEPS):
            y -= LR * (A * (y - B) - own + c)
        new = own - c + (x - y) / (STEPS * LR)
        x, c, own = x + (P * (y - x)).sum(0), c + (P * (new - own)).sum(0), new

    np.testing.assert_allclose(federate("scaffold", SGD, rounds), x, atol=1e-5)


@pytest.mark.parametrize("train", [SGD, MOMENTUM, ADAMW], ids=["sgd", "momentum", "adamw"])
def test_scaffold_finds_the_optimum_that_fedavg_misses(train):
    assert error(federate("scaffold", train, 80)) < 2e-3
    assert error(federate("fedavg", train, 80)) > 0.01


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "scaffold"])
@pytest.mark.parametrize("train", [SGD, ADAMW], ids=["sgd", "adamw"])
def test_every_strategy_finds_an_optimum_that_the_clients_share(name, train):
    assert error(federate(name, train, 60, b=np.tile(OPTIMUM, (3, 1)))) < 2e-3


@pytest.mark.parametrize("secure", [False, True])
def test_a_slow_client_does_not_drag_the_model_towards_the_fast_ones(secure):
    gentle, steps = SGD.model_copy(update={"lr": 0.003}), np.array([[10], [3], [10]])
    unweighted = (P * steps * A * B).sum(0) / (P * steps * A).sum(0)

    result = federate("fedavg", gentle, 250, steps=steps.ravel().tolist(), secure=secure)

    assert error(result) < error(unweighted) / 8


@pytest.mark.parametrize("rounds", [1, 5, 60])
def test_fedsgd_is_gradient_descent_on_the_pooled_problem(rounds):
    expected = OPTIMUM * (1 - (1 - LR * (P * A).sum(0)) ** rounds)

    np.testing.assert_allclose(federate("fedsgd", SGD, rounds, steps=[1] * 3), expected, atol=1e-5)


def test_server_momentum_is_nesterovs_on_the_mean_delta():
    pull, x, velocity = P * (1 - (1 - LR * A) ** STEPS), np.zeros(3), np.zeros(3)
    for _ in range(5):
        delta = (pull * (B - x)).sum(0)
        velocity = 0.6 * velocity + delta
        x = x + delta + 0.6 * velocity

    np.testing.assert_allclose(federate("fedavg", SGD, 5, server_momentum=0.6), x, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["fedadam", "fedyogi"])
def test_the_adaptive_server_optimizers_are_algorithm_2_of_reddi_et_al(optimizer):
    pull, x, m, v = P * (1 - (1 - LR * A) ** STEPS), np.zeros(3), 0, 1e-6
    for _ in range(30):
        delta = (pull * (B - x)).sum(0)
        m = 0.9 * m + 0.1 * delta
        if optimizer == "fedadam":
            v = 0.99 * v + 0.01 * delta**2
        else:
            v = v - 0.01 * delta**2 * np.sign(v - delta**2)
        x = x + 0.05 * m / (np.sqrt(v) + 1e-3)

    found = federate(
        "fedavg", SGD, 30, server_optimizer=optimizer, server_lr=0.05, server_momentum=0.9
    )

    np.testing.assert_allclose(found, x, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "secure"), [("fedavg", 0), ("fedavg", 1), ("fedsgd", 1), ("scaffold", 0)]
)
def test_int8_follows_the_exact_run_with_masks_or_without(name, secure):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.4, 4, (3, 2051)), rng.normal(size=(3, 2051))
    exact = federate(name, SGD, 60, a, b, [1] * 3)
    coded = federate(name, SGD, 60, a, b, [1] * 3, "int8", secure)
    assert 0 < np.linalg.norm(coded - exact) / np.linalg.norm(exact) < 0.02


@pytest.mark.parametrize("preset", ["compact", "minimal"])
@pytest.mark.parametrize("name", ["fedavg", "scaffold", "fedsgd"])
def test_a_lossy_codec_really_differs_from_the_exact_run(name, preset):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.4, 4, (3, 2048)), rng.normal(size=(3, 2048))
    exact, lossy = (federate(name, SGD, 3, a, b, [1] * 3, each) for each in ("exact", preset))
    assert 0.1 < np.linalg.norm(lossy - exact) / np.linalg.norm(exact) < 1


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("name", ["fedavg", "fedprox", "scaffold", "fedsgd"])
def test_every_preset_comes_as_near_the_optimum_as_the_exact_run(name, optimizer):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.4, 4, (3, 2048)), rng.normal(size=(3, 2048))
    rounds, steps = (800, [1] * 3) if name == "fedsgd" else (400, [3] * 3)
    rate = {"lr": 0.02, "final_lr_factor": 0, "momentum": 0}
    train = TrainConfig(optimizer=optimizer, **PLAIN | rate)

    exact, compact, minimal = (
        federate(name, train, rounds, a, b, steps, preset)
        for preset in ("exact", "compact", "minimal")
    )

    def distance(first, second):
        return np.linalg.norm(first - second) / np.linalg.norm(second)

    optimum = (P * a * b).sum(0) / (P * a).sum(0)
    assert 0 < distance(compact, exact) < 0.02
    assert distance(minimal, exact) > 0
    # Where drift decides the end, what a client still owes shifts it a little, for good or ill.
    assert distance(minimal, optimum) < distance(exact, optimum) + 0.05
    if name in ("scaffold", "fedsgd"):
        assert distance(exact, optimum) < 0.002
