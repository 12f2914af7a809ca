"""The optimizer of `sync` turns each filter by the learning rate, whatever its scale."""

import numpy as np
import pytest

from feddet.config.loading import validate
from feddet.federation.optimizers.spherical import SphericalDescent
from feddet.federation.stage import ServerRound
from feddet.tensors.schema import Kind, Schema, TensorSpec


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 24, 1, 1), (16, 1, 5, 5)])
def test_a_step_keeps_each_filters_length_and_mean_and_turns_it_by_the_rate(shape):
    rng, schema = np.random.default_rng(0), {"weight": TensorSpec(shape=shape, kind=Kind.PARAMETER)}
    config = validate({"train.optimizer": "muon", "train.lr": 0.004})
    filters = rng.normal(size=(shape[0], np.prod(shape[1:])))
    filters -= filters.mean(1, keepdims=True)
    filters *= np.geomspace(1e-4, 100, len(filters))[:, None]
    filters[3] = 0  # as in a pruned network
    weights = {"weight": filters.reshape(shape).astype("f4")}
    descent = {"weight": rng.normal(1, size=shape).astype("f4")}
    now = ServerRound(3, 10, weights, steps=1)
    step, _ = SphericalDescent(config, Schema(schema)).step(descent, {}, now)
    step = step["weight"].reshape(filters.shape)
    assert not step[3].any()
    filters, step = np.delete(filters, 3, 0), np.delete(step, 3, 0)
    lengths = np.linalg.norm(filters, axis=1)
    np.testing.assert_allclose(np.linalg.norm(filters + step, axis=1), lengths, 1e-5)
    if shape[1] > 1:  # a depthwise filter may change its mean
        np.testing.assert_allclose(step.sum(1) / lengths, 0, atol=1e-5)
    angles = np.linalg.norm(step, axis=1) / lengths
    assert angles.mean() == pytest.approx(0.02, 0.2)
    assert angles.max() < 2 * angles.min()
