"""What `status` and the console say of healthy, dead and stuck sites."""

import io

from rich.console import Console

import feddet
from feddet.report.progress import ProgressDisplay, headline
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from tests.faults.oracle import assert_ends_with
from tests.support.processes import wait_for

A, B = "client-1", "client-2"


def problems(status):
    return {member.name: member.problem for member in status.members if member.problem}


def test_a_stuck_site_costs_one_deadline_and_is_awaited_again_once_it_answers(scripted):
    run = scripted(2, {"rounds": 4, "participation.quorum": 1, "participation.deadline_s": 3})
    run.aggregator(), run.scorer()
    a, stuck = run.member(A), run.member(B)
    for number in (1, 2, 3):
        assert a.task().round == number
        a.push(number)
    assert a.task().round == 4
    assert "missed a deadline" in problems(run.status())[B]
    assert "deadline" not in problems(run.status()).get(A, "")

    stuck.pull(pb.ARTIFACT_WEIGHTS, 3)
    a.push(4)
    status = run.status()
    assert (status.waiting_for, problems(status)) == ([B], {})
    stuck.push(4)
    assert_ends_with(run, [[A], [A], [A], [A, B]])
    assert [each.seconds > 2.9 for each in run.results().rounds[:3]] == [True, False, False]


def test_a_dead_site_is_named_and_no_time_is_promised(scripted):
    run = scripted(2)
    run.aggregator(), run.scorer()
    a, b = run.member(A), run.member(B)
    a.push(a.task().round), b.push(1)
    a.push(a.task().round)
    assert run.status().HasField("seconds_left")
    b.leave()
    wait_for(lambda: problems(run.status()), timeout=10)
    status, console = run.status(), Console(file=io.StringIO(), width=200)
    ProgressDisplay(console).show(status)
    assert f"{B}: its connection is lost" in console.file.getvalue()
    assert not status.HasField("seconds_left")
    run.member(B)
    wait_for(lambda: not problems(run.status()))


def test_a_healthy_run_never_asks_for_more_clients(scripted):
    run = scripted(2, {"rounds": 60, "strategy.name": "scaffold"})
    run.aggregator(), run.scorer()
    headlines = set()
    with feddet.Admin(run.run) as admin:
        for name in run.clients:
            run.member(name).play()
        while (status := admin.status()).committed_rounds < 50:
            headlines.add(headline(status))
    assert len(headlines) > 20
    assert not [line for line in headlines if "more clients" in line]


def test_a_run_that_lacks_clients_says_so_and_lists_no_idle_evaluator(scripted):
    run = scripted(1, {"participation.min_clients": 2, "scoring.by": "sites"})
    run.aggregator()
    status = run.status()
    assert status.phase == admin_pb2.PHASE_ENROLLING
    assert "waiting for more clients" in headline(status)
    assert [member.name for member in status.members] == [A]
