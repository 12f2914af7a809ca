"""Quorum and deadline, selection, and clients that leave, return and join."""

import numpy as np
import pytest

import feddet
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Outdated
from tests.faults.oracle import assert_ends_with
from tests.support.processes import wait_for
from tests.support.scripted import partition, scrape, update_of

A, B, C = "client-1", "client-2", "client-3"


def quorum(count, deadline_s):
    return {"participation.quorum": count, "participation.deadline_s": deadline_s}


def started(run):
    run.aggregator()
    run.scorer()
    return run


def test_a_late_update_is_refused_and_its_client_carries_on(scripted):
    run = scripted(3, {"rounds": 2} | quorum(2, 1e-3))
    aggregator = run.aggregator("--metrics", "127.0.0.1:0")
    run.scorer()
    a, b, c = map(run.member, run.clients)
    assert c.task().round == 1
    a.push(1)
    assert run.status().waiting_for == [B, C]  # past the deadline, but short of the quorum
    b.push(1)
    assert c.task().round == 2
    with pytest.raises(Outdated, match="late: round 1 closed"):
        c.push(1)
    assert scrape(aggregator, "feddet_client_missed_rounds_total") == {(A,): 0, (B,): 0, (C,): 1}
    c.push(2), a.push(2)
    assert_ends_with(run, [[A, B], [A, C]])


def test_before_the_deadline_a_round_waits_for_all_who_may_still_answer(scripted):
    run = started(scripted(3, {"rounds": 1} | quorum(1, 3600)))
    a, b, c = map(run.member, run.clients)
    a.push(a.task().round), b.push(1)
    assert run.status().waiting_for == [C]
    c.connection.call("ReportFailure", pb.ReportFailureRequest(round=1, message="diverged"))
    assert_ends_with(run, [[A, B]])


def test_others_are_asked_when_those_selected_do_not_answer(scripted):
    sampled = {"rounds": 1, "participation.selection": "random", "participation.fraction": 0.1}
    run = started(scripted(2, sampled | quorum(1, 0.5)))
    wait_for(lambda: run.status().waiting_for == [A, B])
    assert "opened for 1 clients" in run.log("aggregator")
    run.member(B).play()
    assert_ends_with(run, [[B]])


@pytest.mark.parametrize("strategy", [pytest.param("fedavg", marks=pytest.mark.slow), "scaffold"])
def test_clients_leave_return_and_join(scripted, strategy):
    run = scripted(3, {"rounds": 5, "strategy.name": strategy} | quorum(2, 1e-3))
    aggregator = run.aggregator()
    run.scorer()
    members = {name: run.member(name) for name in run.clients}
    last_variate, history = {}, []

    def play_round(*names):
        number = len(history) + 1
        wait_for(lambda: (s := run.status()).committed_rounds == number - 1 and s.waiting_for)
        if strategy == "scaffold":
            sizes = {name: run.clients[name].examples for name in roster}
            own = {name: last_variate.get(name, np.zeros((4, 3))) for name in roster}
            c = np.average(list(own.values()), axis=0, weights=list(sizes.values()))
            for name in names:
                correction = members[name].pull(pb.ARTIFACT_CORRECTION, number)["weight"]
                np.testing.assert_allclose(correction, c - own[name], atol=1e-8)
        for name in names:
            last_variate[name] = update_of(run, name, number).get("variate/weight")
            members[name].push(number)
        history.append(names)
        wait_for(
            lambda: (
                (s := run.status()).committed_rounds == number and (s.waiting_for or number == 5)
            )
        )

    roster = [A, B, C]
    play_round(A, B)
    members[B].leave()
    members["newcomer"] = run.join("newcomer", examples=80)
    play_round(A, C)
    roster.append("newcomer")  # from the round after the one in which it joined
    members[B] = run.member(B)
    play_round(B, "newcomer")
    members[A].leave()
    with feddet.Admin(run.run) as admin:
        admin.revoke(A)
    play_round(C, "newcomer")
    roster.remove(A)
    aggregator.kill(), aggregator.wait(), run.aggregator()
    play_round(B, C)
    assert_ends_with(run, history)


def test_no_round_opens_for_fewer_clients_than_the_quorum(scripted):
    run = started(scripted(1, {"rounds": 1} | quorum(2, 1)))
    run.member(A).play()
    assert run.status().phase == admin_pb2.PHASE_ENROLLING
    run.join("newcomer", examples=16).play()
    assert_ends_with(run, [[A, "newcomer"]])


def participants(scripted, rule, fraction, partitions, claims):
    settings = {"rounds": 8, "participation.selection": rule, "participation.fraction": fraction}
    run = started(scripted(partitions, settings))
    for name in run.clients:
        run.member(name).play(**claims.get(name, {}))
    rounds = [result.clients for result in run.wait_until_finished().rounds]
    assert_ends_with(run, rounds)
    return rounds


def test_a_random_share_changes_from_round_to_round(scripted):
    rounds = participants(scripted, "random", 0.5, 4, {})
    assert {len(clients) for clients in rounds} == {2}
    assert len(set(map(tuple, rounds))) > 2


def test_selection_by_loss_follows_the_reported_losses(scripted):
    rounds = participants(scripted, "loss", 0.5, 2, {A: {"losses": {"box": 9}}})
    assert sorted(rounds[:2]) == [[A], [B]]
    assert rounds[2:] == [[A]] * 6


def test_selection_by_coverage_keeps_the_rare_class_and_spares_the_slow(scripted):
    holdings = [partition(1, 16, [0, 5]), partition(2, 16, [5, 0]), partition(3, 16, [5, 0])]
    rounds = participants(scripted, "coverage", 0.67, holdings, {C: {"train_seconds": 100}})
    assert all(A in clients for clients in rounds)
    assert sum(C in clients for clients in rounds) == 1


def test_under_a_time_budget_the_steps_that_a_client_took_reach_the_fold(scripted):
    run = started(scripted(2, {"rounds": 1, "train.steps": 4, "train.time_budget_s": 1}))
    run.member(A).play(steps=4), run.member(B).play(steps=1)
    run.wait_until_finished()
    # They hold 1/3 and 2/3 of the images, so on average half of the plan was done.
    fast, slow = (update_of(run, name, 1)["weight"] for name in (A, B))
    expected = 1 + 0.5 * (fast / 3 + 4 * slow * 2 / 3)
    np.testing.assert_allclose(run.weights(1)["weight"], expected, rtol=1e-6)


def test_under_scaffold_a_site_that_labels_itself_counts_in_c_as_in_the_mean(scripted):
    run = started(scripted(3, {"strategy.name": "scaffold", "self_labelling.clients": [B, C]}))
    a, b, c = map(run.member, run.clients)
    a.push(a.task().round), b.push(1, confident=0.5), c.push(1, confident=0, steps=0)
    assert a.task().round == 2
    own = [update_of(run, name, 1)["variate/weight"] for name in (A, B)]
    mean = np.average(own, axis=0, weights=[16, 32 * 0.5 * 0.33])
    np.testing.assert_allclose(
        a.pull(pb.ARTIFACT_CORRECTION, 2)["weight"], mean - own[0], atol=1e-8
    )
