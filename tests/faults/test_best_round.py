"""Which round is the best when sites score and come and go, or when no round is any good."""

import logging

import numpy as np
import pytest

import feddet
from feddet.boxes import Annotations, Detections
from feddet.runs import database
from feddet.runs.checkpoints import whole_model
from feddet.runs.history import Cost, History
from feddet.scoring.counts import MatchCounts, pool
from feddet.scoring.matching import match
from feddet.scoring.score import RoundScores
from feddet.v1 import federation_pb2 as pb
from feddet.wire.scores import counts_to_message
from tests.support.processes import command
from tests.support.scripted import CLASSES

A, B = "client-1", "client-2"


def counts(label, found, boxes=10):
    """A hold-out of one class, of whose boxes the model finds `found`."""
    xyxy = np.array([[20 * n, 0, 20 * n + 10, 10] for n in range(boxes)], float).reshape(-1, 4)
    labels = np.full(boxes, label)
    seen = Detections(xyxy[:found], labels[:found], np.full(found, 0.9))
    return MatchCounts.of(match([Annotations(xyxy, labels)], [seen], len(CLASSES)), None)


def play_site(run, name, label, found_by_round):
    """It trains in every round, and does not answer the score of a round that has None."""
    member = run.member(name)

    def answer(task):
        if isinstance(task, pb.TrainTask):
            member.push(task.round)
        elif (found := found_by_round[task.round - 1]) is not None:
            message = counts_to_message(counts(label, found))
            member.connection.call(
                "SubmitCounts", pb.SubmitCountsRequest(round=task.round, counts=message)
            )

    member.on_tasks(answer)


def test_a_score_without_one_site_is_labelled_and_does_not_displace_the_best(scripted, tmp_path):
    settings = {"rounds": 5, "scoring.by": "sites", "keep_checkpoints": 2}
    run = scripted(2, settings | {"participation.quorum": 1, "participation.deadline_s": 1})
    aggregator = run.aggregator()
    play_site(run, A, 0, [8, 5, 5, 5, 10]), play_site(run, B, 1, [8, 5, 5, 5, None])
    assert aggregator.wait(90) == 0
    results = run.results()
    assert results.rounds[-1].score.map50 == 1
    assert results.best_round == 1
    assert run.directory.checkpoint(1).exists()
    assert [each.absent for each in results.rounds] == [[], [], [], [], [B]]
    printed = command("results", run.run).stdout
    assert "1.000 partial" in printed
    assert f"the score of round 5 is partial: {B} was away" in printed


# For each round, what each site finds of its ten boxes. A and B hold cars and C holds trucks.
# None is a site that is away, and a site that is left out is not on the roster.
STORIES = {
    "the same sites": ([{"A": 5, "C": 5}, {"A": 9, "C": 9}, {"A": 7, "C": 7}], 2),
    "one is away once": ([{"A": 6, "B": 6}, {"A": 10, "B": None}, {"A": 5, "B": 5}], 1),
    "one is late to start": ([{"A": 10, "B": None}, {"A": 5, "B": 5}], 2),
    "one is gone for good": (
        [{"A": 2, "B": 2}, *({"A": found, "B": None} for found in (3, 4, 9, 8))],
        4,
    ),
    "the only site with trucks is gone": ([{"A": 2, "C": 2}, *[{"A": 9, "C": None}] * 5], 1),
    "a new class joins": ([{"A": 10}, {"A": 9, "C": 3}, {"A": 9, "C": 2}], 2),
    "a harder site joins": ([{"A": 8}, {"A": 9, "B": 1}], 2),
    "an easier site joins a wrecked run": ([{"A": 5}, {"A": 2, "B": 10}], 1),
    "a new class joins a wrecked run": ([{"A": 5}, {"A": 0, "C": 1}, {"A": 1, "C": 0}], 1),
    "one is late to start a wrecked run": ([{"A": 8, "B": None}, {"A": 1, "B": 1}], 1),
    "the only site is replaced in a wrecked run": ([{"A": 8}, {"B": 1}], 1),
    "the hard site is revoked": ([{"A": 9, "B": 1}, {"A": 8}], 1),
}


@pytest.mark.parametrize("story", STORIES)
def test_only_scores_of_the_same_images_are_compared(scripted, story):
    rounds, best = STORIES[story]
    with database.connect(scripted(1).directory) as connection:
        history = History(connection)
        for number, found in enumerate(rounds, 1):
            sites = {s: counts(int(s == "C"), n) for s, n in found.items() if n is not None}
            scores = RoundScores(
                global_model=pool(sites.values()).score(CLASSES, 0.25),
                sites={site: own.score(CLASSES, 0.25) for site, own in sites.items()},
                absent=sorted(found.keys() - sites.keys()),
            )
            history.commit(number, "0", Cost())
            history.add_scores(number, scores)
        assert history.best() == best
        assert history.displaced() == [1] * (story in ("one is late to start", "a new class joins"))


def test_a_best_round_that_cannot_be_compared_with_later_ones_is_kept(scripted):
    settings = {"rounds": 5, "scoring.by": "sites", "keep_checkpoints": 2}
    run = scripted(2, settings | {"participation.quorum": 1, "participation.deadline_s": 1})
    aggregator = run.aggregator()
    play_site(run, A, 0, [10, 7, 7, 7, 8]), play_site(run, B, 1, [None, 5, 5, 5, 5])
    assert aggregator.wait(90) == 0
    assert run.results().best_round > 1
    assert run.directory.checkpoint(1).exists()
    assert "round 1 was the best before the scored images changed" in run.results().caveats[-1]


def finished_with(scripted, map50_by_round, settings):
    run = scripted(1, {"rounds": 4, "keep_checkpoints": 2} | settings)
    aggregator, evaluator = run.aggregator(), run.evaluator_by_hand()
    evaluator.play(lambda number: evaluator.submit_scores(number, map50_by_round[number]))
    run.member(A).play()
    assert aggregator.wait(90) == 0
    return run


def test_rounds_that_are_all_worse_than_the_start_are_not_offered(scripted, tmp_path, caplog):
    run = finished_with(scripted, [0.85, 0.5, 0.54, 0.3, 0.4], {"model.weights": "pretrained"})
    assert run.results().best_round is None
    with caplog.at_level(logging.WARNING):
        np.testing.assert_equal(whole_model(run.directory)["weight"], 1)
    printed = command("results", run.run).stdout
    page = feddet.write_report(run.run, out=tmp_path / "report").read_text()
    for text in (caplog.text, printed, page):
        assert "no round has scored as well as the starting weights" in text
        assert "best round:" not in text
        assert "best round (" not in text

    # 0.2.0 kept the best of the trained rounds in place of the starting weights.
    run.directory.checkpoint(0).unlink()
    assert run.results().default_round == 2


def test_validation_images_with_no_box_give_no_best_round(scripted):
    run = finished_with(scripted, [0] * 5, {})
    results = run.results()
    assert (results.best_round, results.default_round) == (None, 4)
    assert "the validation images hold no box" in command("results", run.run).stdout
