"""The thread policy, on a simulated machine."""

import os
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from feddet.detectors import threads
from feddet.detectors.evaluation import evaluate
from feddet.detectors.threads import ThreadPolicy, Usage, read_usage
from feddet.v1.federation_pb2 import UpdateHeader
from feddet_client.state.store import ClientState, StateStore
from feddet_client.tasks.local_training import LocalTraining
from tests.support.training import bench

STEP_S, SLOWDOWN = 0.6, 35


class Machine:
    """A step takes 35 times as long as on one thread, if there are more threads than free cores."""

    def __init__(self, cores):
        self.cores, self.usage = cores, Usage(0, 0, 0)
        self.policy = ThreadPolicy(lambda: self.usage)

    def step(self, busy):
        """Returns its thread count. Other programs keep `busy` cores busy meanwhile."""
        count = self.policy.count(self.cores)
        is_short = count > max(1, self.cores - busy + 0.35)
        seconds = STEP_S * (SLOWDOWN if is_short else 1 / count)
        own = count * min(1, self.cores / (count + busy))
        rates = 1, own, max(0, self.cores - count - busy)
        self.usage = Usage(*(t + seconds * r for t, r in zip(self.usage, rates, strict=True)))
        return count

    def steps(self, busy, count):
        return [self.step(busy) for _ in range(count)]


@pytest.mark.parametrize(
    ("cores", "busy", "expected"), [(2, 0, 2), (2, 0.1, 2), (2, 1, 1), (2, 5, 1), (16, 3, 12)]
)
def test_it_takes_the_free_cores_and_no_other(cores, busy, expected):
    assert Machine(cores).steps(busy, 50) == [1] + [expected] * 49


def test_a_load_that_comes_costs_one_step_and_the_core_is_taken_again_when_it_goes():
    machine = Machine(2)
    machine.steps(0, 10)

    assert machine.steps(1, 500) == [2] + [1] * 499
    assert machine.steps(0, 10) == [1] + [2] * 9


def test_a_load_that_comes_whenever_a_core_is_taken_costs_a_tenth():
    machine = Machine(2)
    for _ in range(5000):
        machine.step(busy=machine.policy.count(2) - 1)

    assert machine.usage.clock_s < 1.12 * 5000 * STEP_S


@given(st.sampled_from([2, 4, 16]), st.lists(st.tuples(st.integers(0, 20), st.integers(1, 100))))
def test_no_pattern_of_load_makes_it_much_slower_than_one_thread(cores, pattern):
    machine = Machine(cores)
    for busy, count in pattern:
        machine.steps(busy, count)

    one_thread_s = STEP_S * sum(count for _, count in pattern)
    assert machine.usage.clock_s <= 1.11 * one_thread_s + SLOWDOWN * STEP_S


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_only_the_cores_that_it_may_use_count_as_idle(monkeypatch):
    assert read_usage().idle_s > 0
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set())
    assert read_usage().idle_s == 0


@pytest.fixture
def machine(monkeypatch):
    """Torch's count follows this machine of four cores, of which two have been busy."""
    usual, machine = torch.get_num_threads(), Machine(4)
    machine.steps(2, 2)
    for name, value in {"_policy": machine.policy, "_is_fixed": False, "cores": lambda: 4}.items():
        monkeypatch.setattr(threads, name, value)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    torch.set_num_threads(4)
    yield machine
    torch.set_num_threads(usual)


@pytest.fixture
def counts_in_scoring(machine):
    own, seen = bench(), set()
    own.detector.network.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    return lambda: evaluate(own.detector, own.images) and seen


def test_a_client_gives_up_its_threads_in_the_middle_of_a_round(machine, tmp_path):
    own, seen = bench({"train.steps": 3}), []

    def under_load(*_):
        seen.append(torch.get_num_threads())
        machine.step(busy=3)

    own.detector.network.register_forward_hook(under_load)
    with threads.following_load():
        site, claims = Mock(store=StateStore(tmp_path)), UpdateHeader(examples=len(own.images))
        training = LocalTraining(own.trainer, site, 1, own.batches, claims, ClientState(), Mock())
        training.solve(own.job().problem)

    assert seen == [2, 1, 1]


def test_scoring_follows_the_load_and_leaves_the_callers_count(counts_in_scoring):
    assert counts_in_scoring() == {2}
    assert torch.get_num_threads() == 4
    assert threads.described() == "up to 4 threads, as cores are free"


def test_an_explicit_count_is_obeyed(counts_in_scoring):
    threads.fix(3)
    assert (counts_in_scoring(), threads.described()) == ({3}, "3 threads")


def test_a_count_from_the_environment_is_obeyed(counts_in_scoring, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert counts_in_scoring() == {4}
