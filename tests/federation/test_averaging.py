import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feddet.federation.aggregators.mean import Contribution
from feddet.federation.stage import MAX_STRETCH, ServerRound, StageStates
from feddet.tensors.schema import Schema
from tests.support.stages import algorithm_of

SCHEMA = Schema.model_validate(
    {
        "w": {"shape": [5], "kind": "parameter"},
        "mean": {"shape": [5], "kind": "buffer"},
        "var": {"shape": [5], "kind": "variance"},
        "count": {"shape": [], "kind": "fixed"},
    }
)
FEDAVG = {}
sizes = st.lists(st.integers(1, 10_000), min_size=1, max_size=8)


def next_weights(start, updates, schema, settings):
    now = ServerRound(1, 1, start)
    return algorithm_of(schema, settings).server_round(updates, StageStates(), now, None)[0]


def model(rng):
    return {name: rng.random(5, np.float32) for name in SCHEMA.trained()}


def updates_to(models, start, examples, completed=None):
    return [
        Contribution(
            f"c{i}", n, [(k, own[k] - start[k]) for k in own], completed[i] if completed else 1
        )
        for i, (own, n) in enumerate(zip(models, examples, strict=True))
    ]


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
@given(examples=sizes, seed=st.integers(0, 99))
def test_fedavg_is_the_mean_of_the_clients_models(weighting, examples, seed):
    rng = np.random.default_rng(seed)
    start, models = model(rng), [model(rng) for _ in examples]
    updates = updates_to(models, start, examples)

    result = next_weights(start, updates, SCHEMA, {"strategy.weighting": weighting})

    assert set(result) == {"w", "mean", "var"}
    weights = examples if weighting == "examples" else None
    for name, array in result.items():
        expected = np.average([own[name] for own in models], axis=0, weights=weights)
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected, atol=1e-6)


@given(examples=sizes, seed=st.integers(0, 99))
def test_the_order_of_arrival_changes_no_bit(examples, seed):
    rng = np.random.default_rng(seed)
    start = model(rng)
    updates = updates_to([model(rng) for _ in examples], start, examples)
    shuffled = [updates[i] for i in rng.permutation(len(updates))]

    first, second = (next_weights(start, each, SCHEMA, FEDAVG) for each in (updates, shuffled))

    assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@given(examples=sizes, seed=st.integers(0, 99))
def test_variances_that_all_fall_to_zero_do_not_go_negative(examples, seed):
    start = model(np.random.default_rng(seed))
    zeros = [{name: np.zeros(5, np.float32) for name in start} for _ in examples]

    assert next_weights(start, updates_to(zeros, start, examples), SCHEMA, FEDAVG)["var"].min() >= 0


def test_clients_cut_short_are_weighted_as_in_fednova():
    rng = np.random.default_rng(0)
    start, models = model(rng), [model(rng), model(rng)]
    share, steps = np.array([0.25, 0.75]), np.array([10, 4])
    updates = updates_to(models, start, [100, 300], completed=list(steps / 10))

    result = next_weights(start, updates, SCHEMA, FEDAVG)

    per_step = np.array([own["w"] - start["w"] for own in models]) / steps[:, None]
    np.testing.assert_allclose(result["w"], start["w"] + share @ steps * (share @ per_step), 1e-5)
    np.testing.assert_allclose(result["mean"], share @ [own["mean"] for own in models], 1e-5)


def test_claiming_few_steps_cannot_magnify_a_delta_without_bound():
    start = {name: np.zeros(5, np.float32) for name in SCHEMA.trained()}
    ones = {name: array + 1 for name, array in start.items()}
    updates = updates_to([start, ones], start, [1, 1], completed=[1, 1e-6])

    assert next_weights(start, updates, SCHEMA, FEDAVG)["w"][0] == MAX_STRETCH / 2


def test_c_is_the_mean_over_the_roster_with_a_joiner_at_zero_and_a_leaver_gone():
    scaffold = algorithm_of(SCHEMA, {"strategy.name": "scaffold"}).strategy
    payloads = {c: [("variate/w", np.full(5, v, np.float32))] for c, v in [("a", 4), ("gone", 100)]}

    broadcast, _ = scaffold.broadcast(payloads, {"a": 0.25, "joiner": 0.75}, {})

    assert broadcast.for_client("a")["w"].tolist() == [-3] * 5
    assert broadcast.for_client("joiner")["w"].tolist() == [1] * 5
