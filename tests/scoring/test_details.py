"""Precision-recall curves and the confusion matrix, and their way to the aggregator."""

from collections import Counter

import numpy as np
import pytest
from pycocotools import mask
from pydantic import TypeAdapter

from feddet.boxes import Annotations, Detections
from feddet.scoring.confusion import as_matrix, confusions, pooled_confusion
from feddet.scoring.counts import MatchCounts, pool
from feddet.scoring.matching import match
from feddet.scoring.score import BriefScore, Cell, ClassScore, Score
from feddet.v1 import federation_pb2 as pb
from feddet.wire.scores import (
    counts_from_message,
    counts_to_message,
    score_from_message,
    score_to_message,
)
from feddet.wire.transport import MAX_MESSAGE_BYTES
from feddet_evaluator.scorer import MAX_DETAIL_BYTES, trim_details
from tests.scoring import oracle

CLASSES = 4


def muddled(seed, images=25):
    """A detector that gives a third of its boxes a class at random."""
    truths, found = oracle.simulate(seed, images, CLASSES, detections=30)
    rng = np.random.default_rng(seed)
    for each in found:
        rows = rng.random(len(each.labels)) < 1 / 3
        each.labels[rows] = rng.integers(CLASSES, size=rows.sum())
    return truths, found


def detailed(seed=0, confidence=0.25):
    truths, found = muddled(seed)
    score = match(truths, found, CLASSES).score(oracle.names(CLASSES), confidence, curves=True)
    return score.with_confusion(*confusions(truths, found, CLASSES, [confidence]))


@pytest.mark.parametrize("seed", range(3))
def test_curves_are_those_of_pycocotools(seed):
    truths, found = muddled(seed)
    coco = oracle.evaluate(*oracle.as_coco(truths, found, CLASSES + 1))
    score = match(truths, found, CLASSES + 1).score(oracle.names(CLASSES + 1), None, curves=True)

    assert list(score.curves) == oracle.names(CLASSES)  # the last class has no true box
    expected = coco.eval["precision"][0, :, :CLASSES, 0, 0].T
    np.testing.assert_allclose(list(score.curves.values()), expected, atol=5.1e-5)


def test_pooled_counts_give_the_central_curves():
    truths, found = muddled(0)
    sites = [MatchCounts.of(match(truths[n::3], found[n::3], CLASSES), 0.25) for n in range(3)]
    pooled = pool(sites).score(oracle.names(CLASSES), 0.25, curves=True)
    assert pooled.curves == detailed().curves


def cells_from(coco, confidence):
    """pycocotools' own matches, and then its leftovers paired in a plain loop."""
    cells, duplicates, wrong, missed = Counter(), Counter(), [], {}
    for image in filter(None, coco.evalImgs):
        label, claimed = image["category_id"], set()
        fates = image["dtIds"], image["dtScores"], image["dtMatches"][0], image["dtIgnore"][0]
        for id_, score, partner, ignored in zip(*fates, strict=True):
            if score >= confidence and not ignored:
                if partner:
                    claimed.add(partner)
                    cells[label, label] += 1
                else:
                    wrong.append(coco.cocoDt.anns[id_])
        for id_, ignored in zip(image["gtIds"], image["gtIgnore"], strict=True):
            if not ignored and id_ not in claimed:
                missed[id_] = coco.cocoGt.anns[id_]
    for seen in sorted(wrong, key=lambda each: -each["score"]):
        if true := closest(seen, missed.values()):
            cells[missed.pop(true["id"])["category_id"], seen["category_id"]] += 1
        elif true := closest(seen, [t for t in coco.cocoGt.anns.values() if not t["iscrowd"]]):
            duplicates[true["category_id"], seen["category_id"]] += 1
        else:
            cells[CLASSES, seen["category_id"]] += 1
    cells.update((true["category_id"], CLASSES) for true in missed.values())
    return cells, duplicates


def closest(seen, among):
    here = {true["id"]: true for true in among if true["image_id"] == seen["image_id"]}
    ious = [(mask.iou([seen["bbox"]], [t["bbox"]], [0]).item(), id_) for id_, t in here.items()]
    iou, id_ = max(ious, default=(0, None))
    return here[id_] if iou >= 0.5 else None


@pytest.mark.parametrize(("seed", "confidence"), [(0, 0.25), (1, 0.001), (2, 0.8), (3, 1)])
def test_confusion_agrees_with_a_plain_count(seed, confidence):
    coco = oracle.evaluate(*oracle.as_coco(*muddled(seed), CLASSES))
    score = detailed(seed, confidence)
    found = [{c[:2]: c.boxes for c in cells} for cells in (score.confusion, score.duplicates)]
    assert found == list(cells_from(coco, confidence))
    assert score.duplicates or confidence > 0.5


def test_the_sites_matrices_add_up_to_the_central_one():
    truths, found = muddled(0)
    sites = [next(confusions(truths[n::3], found[n::3], CLASSES, [0.25])) for n in range(3)]
    assert pooled_confusion(sites) == next(confusions(truths, found, CLASSES, [0.25]))


def test_perfect_detections_of_500_objects_an_image_score_1():
    corners = 20.0 * np.indices((25, 20)).reshape(2, -1).T
    truth = Annotations(np.hstack([corners, corners + 10]), np.zeros(500, np.int64))
    seen = Detections(truth.boxes_xyxy, truth.labels, np.linspace(0.9, 0.5, 500))
    matches = match([truth] * 2, [seen] * 2, 1)
    at_a_site = counts_from_message(counts_to_message(MatchCounts.of(matches, 0.25)), 1)
    for score in (matches.score(["cell"], 0.25), pool([at_a_site]).score(["cell"], 0.25)):
        assert (score.map50_95, score.classes["cell"].recall) == (1, 1)
        assert score_from_message(score_to_message(score), ["cell"]).max_detections == 1000


def test_a_car_called_a_truck_is_one_cell_and_not_two():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], float)
    truth = Annotations(boxes[:2], np.array([0, 0]))
    seen = Detections(boxes[[0, 2]], np.array([1, 0]), np.array([0.9, 0.9]))
    matrix = as_matrix(next(confusions([truth], [seen], 2, [0.5])).confusion, 2)
    assert matrix.tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 0]]


def test_details_survive_the_wire_and_json():
    score = detailed()
    for each in (score, score.brief()):
        assert score_from_message(score_to_message(each), list(score.classes)) == each
        assert Score.model_validate_json(each.model_dump_json()) == each
    assert "curves" not in score.brief().model_dump_json()
    assert TypeAdapter(dict[str, BriefScore]).validate_python({"a": score}) == {"a": score.brief()}


def _set(values, value):
    values[0] = value


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda m: m.curves.precisions.pop(), "101 precisions"),
        (lambda m: _set(m.curves.precisions, float("nan")), "finite"),
        (lambda m: _set(m.curves.precisions, 1.5), "less than or equal to 1"),
        (lambda m: m.confusion.boxes.pop(), "differ in length"),
        (lambda m: _set(m.confusion.boxes, 10**6), "add up"),
        (lambda m: _set(m.confusion.found_labels, CLASSES + 1), "outside"),
        (
            lambda m: m.confusion.MergeFrom(
                m.confusion.FromString(m.confusion.SerializeToString())
            ),
            "twice",
        ),
    ],
)
def test_details_that_contradict_the_score_are_refused(spoil, complaint):
    message = score_to_message(detailed())
    spoil(message)
    with pytest.raises(ValueError, match=complaint):
        score_from_message(message, oracle.names(CLASSES))


@pytest.mark.parametrize(("classes", "scene_bytes"), [(43, 10**6), (1000, 0), (1000, 10**6)])
def test_a_hundred_clients_fit_in_one_message(classes, scene_bytes):
    own = ClassScore(ap50=0.5, ap50_95=0.3, precision=0.5, recall=0.5, f1=0.5, boxes=5)
    names = oracle.names(classes)
    score = Score(
        map50=0.5,
        map50_95=0.3,
        confidence=0.25,
        classes=dict.fromkeys(names, own),
        curves={name: [0.5] * 101 for name in names},
        confusion=[Cell(true, found, 1) for true in range(classes) for found in range(5)],
    )
    message = score_to_message(score)
    clients = {f"client-{number}": message for number in range(100)}
    request = pb.SubmitScoresRequest(
        global_model=message, client_models=clients, scene_png=bytes(scene_bytes)
    )
    trim_details(request)

    assert request.ByteSize() <= MAX_MESSAGE_BYTES
    assert request.global_model == message
    kept = [each for each in request.client_models.values() if each.HasField("curves")]
    assert len(kept) * message.curves.ByteSize() <= MAX_DETAIL_BYTES
    assert (len(kept) == 100) == (classes == 43)
