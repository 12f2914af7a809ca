"""Real clients, stopped in the middle of a long round or short of time."""

import re
import signal

import numpy as np
import pytest

from feddet_client.state.store import ClientState, StateStore
from tests.support.processes import Federation, wait_for

STEPS = 1000
LONG_ROUND = {
    "rounds": 1,
    "partition.scheme": "iid",
    "partition.clients": 1,
    "strategy.name": "scaffold",
    "scoring.by": "sites",
    "train.steps": STEPS,
}


def test_a_task_given_twice_does_not_cost_the_moments_of_its_update(tmp_path):
    store, state = StateStore(tmp_path), ClientState(moments={"mean": np.arange(3.0)})
    store.save(1, "first", state)
    store.save(2, "second", state)
    store.keep_only("first", 2)
    store.keep_only("second", 3)
    np.testing.assert_equal(vars(store.load("second", 3)), vars(state))
    assert len(list(tmp_path.iterdir())) == 1


def test_of_two_updates_with_one_hash_the_later_is_carried_on_from(tmp_path):
    store = StateStore(tmp_path)
    for number in (9, 10, 11):
        store.save(number, "zeros", ClientState(teacher={"round": np.array(number)}))
    store.keep_only("zeros", 11)
    assert store.load("zeros", 11).teacher == {"round": 10}


def finish(federation):
    federation.client()
    wait_for(lambda: federation.results().finished, "the end of the run", timeout=180)
    return federation.results()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("undisturbed"), LONG_ROUND) as federation:
        federation.aggregator()
        return finish(federation).weights_sha256


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "save_every_s", "exit_code"),
    [(signal.SIGKILL, 0.1, -signal.SIGKILL), (signal.SIGTERM, 3600, 0)],
)
def test_a_long_round_resumes_from_its_step(tmp_path, undisturbed, stop, save_every_s, exit_code):
    with Federation(tmp_path, LONG_ROUND | {"train.save_every_s": save_every_s}) as federation:
        federation.aggregator()
        client = federation.client()
        reached = wait_for(lambda: federation.status().members[0].progress.steps, "a report")
        client.send_signal(stop)
        assert client.wait(60) == exit_code
        assert finish(federation).weights_sha256 == undisturbed
        (step,) = map(int, re.findall(r"resuming after step (\d+)", federation.log("client")))
        assert (1 if stop == signal.SIGKILL else reached) <= step < STEPS


@pytest.mark.slow
def test_a_time_budget_cuts_a_round_short_and_the_update_counts(tmp_path):
    endless = {"rounds": 2, "train.steps": 1_000_000, "train.time_budget_s": 0.3}
    with Federation(tmp_path, LONG_ROUND | endless) as federation:
        federation.aggregator()
        seconds = [result.train_seconds["client-1"] for result in finish(federation).rounds]
        assert len(seconds) == 2
        assert min(seconds) >= 0.3


@pytest.mark.slow
def test_a_client_that_freezes_misses_rounds_and_then_carries_on(tmp_path):
    settings = {"rounds": 100_000, "strategy.name": "fedprox", "scoring.backlog": 100_000}
    rules = {"participation.quorum": 1, "participation.deadline_s": 1}
    with Federation(tmp_path, settings | rules) as federation:
        federation.aggregator()
        steady, frozen = sorted(home.name for home in federation.run.glob("clients/[!.]*"))
        federation.client(steady, "steady")
        process = federation.client(frozen, "frozen")

        def counts_lately():
            rounds = federation.results().rounds[-2:]
            return any(frozen in result.clients for result in rounds)

        wait_for(counts_lately, "its first update")
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: not counts_lately(), "two rounds without it")
        process.send_signal(signal.SIGCONT)
        wait_for(counts_lately, "its return")
