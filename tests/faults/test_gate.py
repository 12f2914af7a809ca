"""The gate and the rules in a real aggregator, with an evaluator that reads APs off the weights.

The first two weights are the AP50s of car and of truck, plus a half. All weights start at 1.
"""

import numpy as np
import pytest

import feddet
from feddet.v1 import federation_pb2 as pb
from feddet.v1 import scores_pb2
from feddet.wire.retries import Refused
from tests.support.processes import command, wait_for
from tests.support.scripted import CLASSES, partition, scrape

GATE = {"rounds": 1, "defence.gate": True, "strategy.weighting": "uniform"}
BOTH, TRUCKS = (50, 50), (0, 9)
BETTER, WRECKED = (0.1, 0.1), (-0.5, -0.5)


def evaluate(run, boxes=(40, 40)):
    evaluator = run.evaluator_by_hand()

    def answer(task):
        weights = evaluator.pull(
            pb.ARTIFACT_TRIAL if task.trial else pb.ARTIFACT_WEIGHTS, task.round
        )
        aps = (weights["weight"].ravel()[:2] - 0.5).clip(0, 1).tolist()
        classes = {
            name: scores_pb2.ClassScore(ap50=ap, ap50_95=ap, boxes=count)
            for name, ap, count in zip(CLASSES, aps, boxes, strict=True)
        }
        score = scores_pb2.Score(map50=np.mean(aps), map50_95=np.mean(aps), classes=classes)
        request = pb.SubmitScoresRequest(round=task.round, global_model=score, trial=task.trial)
        evaluator.connection.call("SubmitScores", request)

    evaluator.on_tasks(answer)


def play(run, **moves):
    """Each client moves the two APs by a pair, or by a list with one pair for each round."""
    for name in run.clients:
        member, move = run.member(name), moves.get(name.replace("-", "_"), BETTER)

        def push(number, member=member, move=move):
            delta = {name: np.zeros_like(a) for name, a in member.update(number).items()}
            delta["weight"][0, :2] = move[number - 1] if isinstance(move, list) else move
            member.push(number, delta)

        member.play(push)


def gated(scripted, holdings, settings=None, boxes=(40, 40), **moves):
    clients = [partition(n, class_boxes=held) for n, held in enumerate(holdings, 1)]
    run = scripted(clients, GATE | (settings or {}))
    run.aggregator(), evaluate(run, boxes), play(run, **moves)
    return run.wait_until_finished().rounds


def test_a_harmful_client_is_rolled_back_and_named_everywhere_across_a_restart(scripted, tmp_path):
    run = scripted([partition(n, class_boxes=BOTH) for n in (1, 2, 3)], GATE | {"rounds": 2})
    aggregator = run.aggregator()
    evaluate(run)
    members = [run.member(name) for name in run.clients]
    for member, move in zip(members, [BETTER, WRECKED, BETTER], strict=True):
        delta = {name: np.zeros_like(a) for name, a in member.update(1).items()}
        delta["weight"][0, :2] = move
        member.push(member.task().round, delta)
    wait_for(lambda: run.results().best_round)
    (first,) = run.results().rounds
    assert (first.blamed, first.left_out) == (["client-2"], ["client-2"])
    assert first.score.map50 == pytest.approx(0.6)

    aggregator.kill(), aggregator.wait()
    run.directory.checkpoint(1).unlink()  # it is made again, from the updates that counted
    aggregator = run.aggregator("--metrics", "127.0.0.1:0")
    assert run.weights(1)["weight"][0, 0] == pytest.approx(1.1)
    assert scrape(aggregator, "feddet_rolled_back_rounds_total") == {(): 1}
    blamed = scrape(aggregator, "feddet_client_blamed_rounds_total")
    assert blamed == {("client-1",): 0, ("client-2",): 1, ("client-3",): 0}
    assert [m.name for m in run.status().members if "gate" in m.problem] == ["client-2"]
    assert "rolled back client-2's update in 1 of 1" in command("results", run.run).stdout
    page = feddet.write_report(run.run, out=tmp_path / "report").read_text()
    assert '<th class="name">client-2</th><td class="name">1</td>' in page
    with pytest.raises(Refused, match="wrong_role"):
        members[0].pull(pb.ARTIFACT_TRIAL, 2)


@pytest.mark.parametrize(
    ("move", "boxes"),
    [((-0.5, 0.1), (40, 40)), ((-0.5, -0.5), (40, 2))],
    ids=["it forgets the other class", "its own is too rare to judge"],
)
def test_an_honest_specialist_is_not_named(scripted, move, boxes):
    (only,) = gated(scripted, [BOTH, BOTH, BOTH, TRUCKS], boxes=boxes, client_4=move)
    assert only.left_out == []


def test_a_wrecker_cannot_hide_behind_a_rare_class(scripted):
    (only,) = gated(scripted, [BOTH, BOTH, TRUCKS], boxes=(40, 2), client_3=(-9, -9))
    assert (only.blamed, only.score.map50) == (["client-3"], pytest.approx(0.6))


def test_a_round_that_does_harm_with_nobody_to_blame_is_rolled_back_whole(scripted):
    moves = {"client_1": [(-0.9, 0), BETTER], "client_2": [(0, -0.9), BETTER]}
    first, second = gated(scripted, [TRUCKS, (9, 0)], {"rounds": 2}, **moves)
    assert (first.left_out, first.blamed, first.score.map50) == (first.clients, [], 0.5)
    assert (second.left_out, second.score.map50) == ([], pytest.approx(0.6))


def test_a_named_client_is_trusted_again_only_once_it_is_as_good_as_the_rest(scripted):
    poor = (-0.15, -0.15)
    rounds = gated(scripted, [BOTH] * 3, {"rounds": 4}, client_1=[WRECKED, poor, BETTER, poor])
    assert [each.blamed for each in rounds] == [["client-1"], ["client-1"], [], []]


@pytest.mark.parametrize("preset", ["exact", "compact"])
def test_a_rule_takes_no_account_of_a_claimed_count(scripted, preset):
    clients = [partition(1, examples=9_000_000), partition(2), partition(3)]
    run = scripted(clients, {"rounds": 1, "defence.rule": "clip", "transfer.preset": preset})
    run.aggregator(), run.scorer(), play(run, client_1=(-0.1, -0.1))
    run.wait_until_finished()
    assert run.weights(1)["weight"][0, 0] == pytest.approx(1 + 0.1 / 3, abs=1e-3)


def test_a_rule_waits_while_it_has_too_few_clients(scripted):
    run = scripted(3, {"rounds": 1, "defence.rule": "median"})
    run.aggregator(), run.scorer()
    first, second, _ = map(run.member, run.clients)
    first.push(first.task().round), second.push(1)
    with feddet.Admin(run.run) as admin:
        admin.revoke("client-3")
    run.join("depot", 16).play()
    assert run.wait_until_finished().rounds[0].clients == ["client-1", "client-2", "depot"]
