"""A step gives the same result in NumPy, in threads, in torch and on a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from feddet.config.loading import validate
from feddet.federation.build import build
from feddet.federation.codecs.rotation import unpacked
from feddet.federation.optimizers.muon import orthogonalized
from feddet.federation.stage import ServerRound, StageStates
from feddet.federation.step_algorithm import Replica
from feddet.federation.strategies.base import LocalResult
from feddet.tensors import arrays
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Kind, Schema, TensorSpec
from feddet_aggregator.store import threads
from tests.support.training import DEVICES

SHAPES = {"a.weight": (64, 16, 3, 3), "b.weight": (200, 56, 1, 1), "c.bias": (6,), "d.gain": ()}
SCHEMA = Schema({n: TensorSpec(shape=s, kind=Kind.PARAMETER) for n, s in SHAPES.items()})
CONFIG = validate({"strategy.name": "sync", "train.optimizer": "muon"})


def drawn(rng):
    return {name: np.array(rng.normal(0, 0.01, shape), "f4") for name, shape in SHAPES.items()}


def term_of(algorithm, replica, gradient, where, bits):
    own = {name: arrays.beside(where, each.copy()) for name, each in gradient.items()}
    trainer = SimpleNamespace(solve=lambda _: LocalResult({}, own))
    return algorithm.client_step(trainer, replica, 1, bits, np.random.default_rng(0))


def steps(where=arrays.HOST, spread=arrays.in_turn):
    """Each one's gradient, term, weights and replica."""
    rng, algorithm = np.random.default_rng(0), build(CONFIG, SCHEMA).steps
    weights, state = drawn(rng), algorithm.started(StageStates())
    replica = algorithm.moved(Replica({}, {}), weights | algorithm.grid_of(state), where)
    for _ in range(18):
        bits, gradient, before = algorithm.bits_for(1, state), drawn(rng), replica
        term = term_of(algorithm, replica, gradient, where, bits)
        now = ServerRound(3, 10, weights, spread=spread)
        weights, move, state = algorithm.server_step(term, [], bits, state, now)
        replica = algorithm.moved(replica, move, where)
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("device", DEVICES)
def test_a_replica_in_torch_keeps_the_aggregators_bytes_and_codes_as_numpy_does(device):
    for step in steps(torch.empty(0, device=device)):
        held = {name: arrays.on_host(each) for name, each in step.replica.weights.items()}
        assert to_bytes(held) == to_bytes(step.weights)
        assert all(each.device.type == device for each in step.replica.weights.values())
    wanted = term_of(step.algorithm, step.before, step.gradient, arrays.HOST, step.bits)
    got, wanted = (unpacked(row[7:], step.bits, 20_000) for row in (step.term, wanted))
    assert wanted.std() > 2
    assert np.abs(got - wanted).sum() <= 2  # a value on the edge of its cell may fall either way


def test_threads_change_no_byte(monkeypatch):
    monkeypatch.setattr(arrays, "_VALUES_A_BLOCK", 4096)
    monkeypatch.setattr(threads, "cores", lambda: 5)
    for alone, spread in zip(steps(), steps(spread=threads.Threads(10**9)), strict=True):
        for part in (lambda s: s.weights, lambda s: s.move, lambda s: s.state.codec):
            assert to_bytes(part(spread)) == to_bytes(part(alone))


def test_a_failure_in_any_thread_is_raised(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)
    for bad in range(20):
        with pytest.raises(ZeroDivisionError):
            threads.Threads(10**9)(lambda item, bad=bad: 1 / (item - bad), range(20))


@pytest.mark.parametrize("shape", [(24, 24), (24, 216), (100, 20), (3, 16, 64)])
@pytest.mark.parametrize("faintest", [1, 1e-2, 1e-6, 0])
def test_orthogonalizing_is_the_quintic_of_each_singular_value(shape, faintest):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    values = np.linspace(1, faintest, min(shape[-2:])) ** 3
    wanted = values / (values**4).sum() ** 0.25
    for _ in range(4):
        wanted = 3.4445 * wanted - 4.775 * wanted**3 + 2.0315 * wanted**5
    wanted = (left * wanted) @ right * max(1, shape[-2] / shape[-1]) ** 0.5
    got = orthogonalized(((left * values) @ right).astype("f4"))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_a_replica_in_numpy_gives_whole_arrays_even_of_a_scalar():
    *_, last = steps()
    held = {name: arrays.on_host(each) for name, each in last.replica.weights.items()}
    assert to_bytes(held) == to_bytes(last.weights)
