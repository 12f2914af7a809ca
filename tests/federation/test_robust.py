"""Each rule against its definition, worked out on whole matrices."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from feddet.federation.aggregators.mean import Contribution
from feddet.federation.aggregators.robust import CLIP_FACTOR
from feddet.federation.stage import ServerRound
from feddet.tensors import flat
from feddet.tensors.files import TensorFile, save
from feddet.tensors.schema import Kind, Schema, TensorSpec
from tests.support.stages import algorithm_of

RULES = ["clip", "median", "trimmed-mean", "multi-krum"]
SCHEMA = Schema(
    {
        "kernel": TensorSpec(shape=(5, 4), kind=Kind.PARAMETER),
        "gain": TensorSpec(shape=(), kind=Kind.PARAMETER),
        "variance": TensorSpec(shape=(3,), kind=Kind.VARIANCE),
    }
)


def combined(deltas, schema, rule, faulty, folder, weights=None):
    aggregator = algorithm_of(schema, {"defence.rule": rule, "defence.faulty": faulty}).aggregator
    # No rule believes a claim of images.
    contributions = [
        Contribution(str(n), 10**n, delta, weight=weights[n] if weights else 1.0)
        for n, delta in enumerate(deltas)
    ]
    now = ServerRound(1, 1, {}, columns=partial(flat.column_blocks, folder))
    return aggregator.aggregate(contributions, {}, now)[0]


def by_rule(rule, faulty, rows, folder, weights=None):
    """`rows` are (clients, 24): the kernel, the gain and the variance."""
    rows = rows.astype(np.float32)
    deltas = [
        {"kernel": row[:20].reshape(5, 4), "gain": np.array(row[20]), "variance": row[21:]}.items()
        for row in rows
    ]
    result = combined(deltas, SCHEMA, rule, faulty, folder, weights)
    return np.concatenate([result[name].ravel() for name in SCHEMA.root])


def by_definition(rule, faulty, rows):
    count, (parameters, buffers) = len(rows), np.split(rows, [21], axis=1)
    trimmed = np.sort(rows, axis=0)[faulty : count - faulty].mean(0)
    if rule == "median":
        return np.median(rows, axis=0)
    if rule == "trimmed-mean":
        return trimmed
    if rule == "multi-krum":
        distances = cdist(parameters, parameters, "sqeuclidean")
        scores = [
            sum(sorted(np.delete(d, i))[: count - faulty - 2]) for i, d in enumerate(distances)
        ]
        return np.append(parameters[np.argsort(scores)[: count - faulty]].mean(0), trimmed[21:])
    means = []
    for part in (parameters, buffers):
        norms = np.linalg.norm(part, axis=1, keepdims=True)
        bound = CLIP_FACTOR * np.quantile(norms, 0.5, method="lower")
        means.append((part * np.minimum(1, bound / norms)).mean(0))
    return np.concatenate(means)


@pytest.mark.parametrize("rule", RULES)
@given(seed=st.integers(0, 2**32), faulty=st.integers(1, 3), spare=st.integers(0, 4))
@limited(max_examples=25)
def test_a_rule_is_its_definition_wherever_the_blocks_fall(
    tmp_path_factory, rule, seed, faulty, spare
):
    rng, count = (
        np.random.default_rng(seed),
        2 * faulty + (3 if rule == "multi-krum" else 1) + spare,
    )
    rows = rng.normal(size=(count, 24)) * rng.lognormal(size=(count, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flat, "_VALUES_A_BLOCK", int(rng.integers(1, 200)))
        found = by_rule(rule, faulty, rows, tmp_path_factory.getbasetemp())
    assert found == pytest.approx(by_definition(rule, faulty, rows), abs=1e-5)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("where", [slice(0, 21), slice(21, 24)], ids=["parameters", "buffers"])
def test_two_of_ten_cannot_drag_the_result_away(tmp_path, rule, where):
    rows = 1 + np.random.default_rng(0).normal(size=(10, 24)) / 10
    rows[:2, where] = -1e6
    assert by_rule(rule, 2, rows, tmp_path).min() > 0.25


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_does_its_best_with_fewer_updates_than_it_needs(tmp_path, rule):
    rows = np.array([[-9], [1], [1.1]]) * np.ones(24)
    assert by_rule(rule, 3, rows, tmp_path).min() > -0.1
    assert by_rule(rule, 3, rows[1:2], tmp_path) == pytest.approx(rows[1])
    assert not by_rule(rule, 3, 0 * rows, tmp_path).any()


@pytest.mark.parametrize("rule", RULES)
def test_memory_does_not_grow_with_the_clients(tmp_path, rule):
    schema = Schema({"w": TensorSpec(shape=(300_000,), kind=Kind.PARAMETER)})
    save(tmp_path / "update", {"w": np.random.default_rng(0).random(300_000, np.float32)})

    def peak(count):
        tracemalloc.start()
        try:
            combined([TensorFile(tmp_path / "update")] * count, schema, rule, 1, tmp_path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) < 1.1 * peak(20)


@pytest.mark.parametrize("rule", RULES)
def test_a_client_that_asks_to_count_for_less_does(tmp_path, rule):
    """Five send 1, 1.2, ..., 1.8 everywhere, and the middle one and the next weigh a third."""
    rows, weights = np.repeat(1 + np.arange(5)[:, None] / 5, 24, 1), [1, 1, 1 / 3, 1 / 3, 1]
    expected = {
        "clip": np.average(rows[:, 0], weights=weights),
        "trimmed-mean": (1.2 + 1.4 / 3 + 1.6 / 3) / (5 / 3),
        "median": 1.2 * 2 / 3 + 1.4 / 3,  # the middle unit of the inner three's 5/3
    }
    if rule == "multi-krum":
        rows[4] = 9
        expected[rule] = np.average(rows[:4, 0], weights=weights[:4])
    assert by_rule(rule, 1, rows, tmp_path, weights)[:21] == pytest.approx(expected[rule])


@pytest.mark.parametrize("rule", ["median", "trimmed-mean"])
@given(seed=st.integers(0, 2**32), count=st.integers(3, 7))
@limited(max_examples=25)
def test_light_honest_clients_are_never_outweighed(tmp_path_factory, rule, seed, count):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(count, 24)), [1, *rng.uniform(0.01, 0.3, count - 1)]
    rows[0] *= 1000
    found = by_rule(rule, 1, rows, tmp_path_factory.getbasetemp(), weights)
    assert ((rows[1:].min(0) - 1e-4 <= found) & (found <= rows[1:].max(0) + 1e-4)).all()
