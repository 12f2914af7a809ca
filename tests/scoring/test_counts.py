import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from feddet.boxes import Detections
from feddet.scoring import counts
from feddet.scoring.counts import MAX_BIN, MAX_TOTAL, MatchCounts, pool
from feddet.scoring.matching import Matches, match
from tests.scoring import oracle

SQUASHES = {
    "spread": expit,
    "near 0": lambda logit: expit(logit / 4 - 20),
    "near 1": lambda logit: expit(logit / 4 + 20),
    "untrained": lambda logit: 0.01 + logit * 1e-7,
}


def assert_pooled_is_central(truths, found, classes, sites, confidence):
    names = oracle.names(classes)
    central = match(truths, found, classes).score(names, confidence)
    pooled = pool(
        MatchCounts.of(match(truths[site::sites], found[site::sites], classes), confidence)
        for site in range(sites)
    ).score(names, confidence)
    assert (pooled.map50, pooled.map50_95) == pytest.approx(
        (central.map50, central.map50_95), abs=0.005
    )
    exact = {"classes": {"__all__": {"precision", "recall", "f1", "boxes"}}}
    assert pooled.model_dump(include=exact) == central.model_dump(include=exact)


@settings(max_examples=30)
@given(st.integers(0), st.integers(1, 9), st.sampled_from(list(SQUASHES)), st.integers(1, 40))
def test_pooled_counts_score_as_central_scoring_does(seed, sites, squash, images):
    truths, found = oracle.simulate(seed, images, 3, 200, SQUASHES[squash])
    assert_pooled_is_central(truths, found, 3, sites, float(found[0].confidences[0]))


@pytest.mark.parametrize("squash", SQUASHES)
@pytest.mark.parametrize("sites", [1, 3])
def test_pooling_stays_close_with_the_cells_that_each_of_1000_classes_gets(
    squash, sites, monkeypatch
):
    monkeypatch.setattr(counts, "MAX_CELLS", 4 * counts.MAX_CELLS // 1000)
    truths, found = oracle.simulate(1, 300, 4, 300, SQUASHES[squash])
    assert_pooled_is_central(truths, found, 4, sites, float(found[0].confidences[0]))


def test_pooling_stays_close_when_half_precision_makes_confidences_tie():
    truths, found = oracle.simulate(2, 300, 2, 50, lambda logit: expit(np.round(logit * 8) / 8))
    assert_pooled_is_central(truths, found, 2, 4, 0.5)


def test_1000_classes_of_5000_images_fit_in_a_message():
    rng, count = np.random.default_rng(0), 5000 * 300
    labels = np.repeat(np.arange(1000), count // 1000)
    confidences = -np.sort(-rng.random((1000, count // 1000))).ravel()
    hits = np.repeat(rng.random((count, 1)) < 0.05, 10, axis=1)
    site = MatchCounts.of(Matches(np.full(1000, 200), labels, confidences, hits, ~hits), 0.25)
    values = np.concatenate([np.ravel(array) for array in vars(site).values()])
    varint_bytes = len(values) + sum(np.count_nonzero(values >> bits) for bits in range(7, 63, 7))
    assert varint_bytes < 4.5e6


def test_the_order_and_grouping_of_sites_do_not_matter():
    a, b, c = (MatchCounts.of(match(*oracle.simulate(seed, 4, 3, 30), 3), 0.5) for seed in range(3))
    nothing = MatchCounts.of(match([], [], 3), 0.5)
    np.testing.assert_equal(vars(pool([a, b, c])), vars(pool([c, nothing, pool([b, a])])))


def test_confidences_out_of_range_are_counted_at_its_ends():
    truths, (seen,) = oracle.simulate(0, 1, 1, 4)
    odd = Detections(seen.boxes_xyxy, seen.labels, np.array([np.nan, -0.0, -3, np.inf]))
    assert MatchCounts.of(match(truths, [odd], 1), 0.25).bins.tolist() == [MAX_BIN, 0]


def valid():
    tally = np.ones((2, 10), np.int64)
    return MatchCounts(np.array([2, 0]), np.array([0, 0]), np.array([5, MAX_BIN]), tally, tally)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("boxes", [[2, 0]], "boxes must be"),
        ("boxes", 2, "boxes must be"),
        ("boxes", [2.0, 0.0], "boxes must be"),
        ("boxes", [2, -1], "negative"),
        ("boxes", [1, 5], "more true positives"),
        ("boxes", [2**62, 2**62], "too large"),
        ("labels", [0, 2], "not one of the 2 classes"),
        ("labels", [0, -1], "negative"),
        ("bins", [5], "bins must be"),
        ("bins", [5, MAX_BIN + 1], "above 1"),
        ("true_positives", np.ones((2, 9), np.int64), "true_positives must be"),
        ("true_positives", np.full((2, 10), 2**62), "too large"),
        ("false_positives", np.full((2, 10), 2**63 - 1), "too large"),
        ("false_positives", np.full((2, 10), -1), "negative"),
    ],
)
def test_inconsistent_counts_are_refused(field, value, message):
    with pytest.raises(ValueError, match=message):
        replace(valid(), **{field: np.array(value)})


def test_counts_that_are_accepted_can_be_pooled_and_scored():
    largest = replace(valid(), boxes=np.array([MAX_TOTAL, 0]))
    score = pool([largest] * 100).score("ab", 0.25)
    assert (score.classes["a"].boxes, score.classes["a"].precision) == (100 * MAX_TOTAL, 0.5)


@pytest.mark.parametrize("sites", [[], [valid(), replace(valid(), boxes=np.array([2]))]])
def test_a_pool_needs_sites_with_the_same_classes(sites):
    with pytest.raises(ValueError, match="same classes"):
        pool(sites)


def test_scoring_imports_nothing_that_the_aggregator_lacks():
    code = "import sys, feddet.scoring.counts, feddet.scoring.coco_files; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numpy" in modules
    assert not modules & {"torch", "cv2", "PIL", "scipy"}
