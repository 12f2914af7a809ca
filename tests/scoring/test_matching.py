import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feddet.boxes import EVERY_CLASS, Annotations, Detections
from feddet.scoring import matching
from feddet.scoring.matching import match
from tests.scoring import oracle

BOX = [0.0, 0.0, 10.0, 10.0]
ELSEWHERE = [50.0, 50.0, 60.0, 60.0]


def assert_equals_pycocotools(truths, found, class_count, confidence):
    score = match(truths, found, class_count).score(oracle.names(class_count), confidence)
    coco = oracle.evaluate(*oracle.as_coco(truths, found, class_count))
    expected = oracle.average_precisions(coco)
    for label, ours in enumerate(score.classes.values()):
        right, wrong, boxes = oracle.outcomes(coco, label, confidence)
        precision, recall = right / max(right + wrong, 1), right / max(boxes, 1)
        f1 = 2 * precision * recall / (precision + recall) if right else 0
        ap = (expected[0, label], expected[:, label].mean()) if boxes else (None, None)
        assert (ours.ap50, ours.ap50_95) == pytest.approx(ap, abs=1e-9)
        assert (ours.precision, ours.recall, ours.f1) == pytest.approx((precision, recall, f1))
        assert ours.boxes == boxes
    present = expected[:, expected[0] >= 0]
    means = (present[0].mean(), present.mean()) if present.size else (0, 0)
    assert (score.map50, score.map50_95) == pytest.approx(means, abs=1e-9)


def on_a_small_grid(rng, most, first_label=0):
    """Boxes that often tie with each other and fall exactly on a threshold. Some have no area."""
    count = rng.integers(most + 1)
    corners = rng.integers(0, 3, (count, 2))
    sizes = rng.choice([0, 3, 4, 4, 5, 5, 6], (count, 2))
    return np.hstack([corners, corners + sizes]) * 1.0, rng.integers(first_label, 3, count)


@settings(max_examples=150)
@given(st.integers(0), st.integers(1, 5), st.sampled_from([0, 1, 4, 15]), st.floats(0, 1))
def test_ties_crowds_and_empty_images_score_as_in_pycocotools(seed, images, most, confidence):
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for _ in range(images):
        truths.append(Annotations(*on_a_small_grid(rng, most), *on_a_small_grid(rng, 2, -1)))
        boxes, labels = on_a_small_grid(rng, 20)
        found.append(Detections(boxes, labels, rng.integers(0, 5, len(labels)) / 4))
    assert_equals_pycocotools(truths, found, 3, confidence)


@pytest.mark.parametrize(("classes", "detections"), [(2, 300), (40, 60)])
def test_a_realistic_set_scores_as_in_pycocotools(classes, detections, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 50)
    assert_equals_pycocotools(*oracle.simulate(0, 30, classes, detections), classes, 0.25)


@pytest.mark.parametrize(("clutter", "label", "recall"), [(99, 0, 1), (100, 0, 0), (100, 1, 1)])
def test_the_limit_of_100_is_for_each_class(clutter, label, recall):
    truth = Annotations(np.array([BOX]), np.array([0]))
    found = Detections(
        np.array([ELSEWHERE] * clutter + [BOX]),
        np.array([label] * clutter + [0]),
        np.linspace(0.9, 0.5, clutter + 1),
    )
    assert match([truth], [found], 2).score("ab", 0.25).classes["a"].recall == recall


def test_a_dont_care_region_excuses_every_class_and_is_no_box():
    truth = Annotations(
        np.array([BOX]), np.array([0]), np.array([[40.0, 40, 90, 90]]), np.array([EVERY_CLASS])
    )
    found = Detections(np.array([ELSEWHERE, ELSEWHERE, BOX]), np.array([0, 1, 0]), np.ones(3))
    matches = match([truth], [found], 2)
    assert not matches.false_positives.any()
    assert matches.boxes.tolist() == [1, 0]


def test_a_diverged_model_gets_a_finite_score():
    truth = Annotations(np.array([BOX]), np.array([0]), np.array([BOX]), np.array([EVERY_CLASS]))
    boxes = np.array([[np.nan] * 4, [-np.inf, -np.inf, np.inf, np.inf], ELSEWHERE, BOX])
    found = Detections(boxes, np.zeros(4, np.int64), np.array([0.9, 0.8, np.nan, 0.7]))
    score = match([truth], [found], 1).score("a", 0.25)
    assert (score.map50, score.classes["a"].precision) == pytest.approx((1 / 3, 1 / 3))


def test_no_images():
    score = match([], [], 1).score("a", 0.25)
    assert (score.map50, score.classes["a"].ap50) == (0, None)


def test_mismatched_arguments_are_refused():
    truths, found = oracle.simulate(0, 2, 3, 20)
    with pytest.raises(ValueError, match="1 images, but labels for 2"):
        match(truths, found[:1], 3)
    with pytest.raises(ValueError, match="not one of the 2 classes"):
        match(truths, found, 2)
    with pytest.raises(ValueError, match="2 class names"):
        match(truths, found, 3).score("ab", 0.25)


def test_a_specialist_is_not_charged_for_mistaking_what_it_has_never_seen():
    boxes_xyxy = np.array([[0.0, 0, 10, 10], [20, 0, 30, 10]])
    truth = Annotations(boxes_xyxy, np.array([0, 1]))
    found = Detections(boxes_xyxy[::-1], np.array([0, 0]), np.array([0.9, 0.8]))
    for seen, ap50 in [(truth, 0.5), (truth.ignoring_all_but(np.array([0])), 1)]:
        assert match([seen], [found], 2).score(["own", "other"], None).classes["own"].ap50 == ap50
