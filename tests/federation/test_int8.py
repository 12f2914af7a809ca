"""The 8-bit codec's sum, and the codec in a real secure run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feddet
from tests.federation.test_signs import SCHEMA, noise
from tests.support.processes import TINY
from tests.support.stages import algorithm_of

SECURE_INT8 = {"transfer.preset": "int8", "privacy.secure_aggregation": True}


@given(st.integers(0, 99), st.integers(3, 16), st.sampled_from([1e-4, 1e-2, 5]), st.booleans())
def test_the_sum_never_wraps_and_the_residuals_hold_all_that_it_lacks(seed, count, scale, agree):
    codec, weights = algorithm_of(SCHEMA, SECURE_INT8).encoder.summable, noise(SCHEMA, 0)
    shares = np.random.default_rng(seed).dirichlet([0.5] * count).tolist()
    updates = [noise(SCHEMA, seed + n * (not agree), scale / 5) for n in range(count)]
    terms = [
        codec.encode_term(update, {}, weights, {}, share, count)
        for update, share in zip(updates, shares, strict=True)
    ]
    total = np.sum([row for row, _ in terms], axis=0, dtype=np.uint32)

    mean, _ = codec.decode_sum(total, weights, {}, 1)

    unsent = np.average([residual["kernel"] for _, residual in terms], 0, shares)
    for name, found in (("kernel", mean["kernel"] + unsent), ("bias", mean["bias"])):
        expected = np.average([update[name] for update in updates], 0, shares)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert total.nbytes < 35 * 81 + 4 * (3036 + 2)


@pytest.mark.slow
def test_it_learns_under_secure_aggregation_as_the_exact_codec_does(tmp_path):
    settings = TINY | {"partition.scheme": "iid", "partition.clients": 3, "rounds": 8}
    settings |= {"strategy.name": "fedavg", "strategy.mask_absent": True}
    exact, coded = (
        feddet.run(settings | {"train.steps": 10} | own, tmp_path / name, processes=1, quiet=True)
        for name, own in (("exact", {}), ("coded", SECURE_INT8))
    )
    assert coded.weights_sha256 != exact.weights_sha256
    assert not any(each.left_out for each in coded.rounds)
    assert coded.rounds[-1].bytes_up < 0.6 * exact.rounds[-1].bytes_up
    assert coded.rounds[-1].score.map50 > exact.rounds[-1].score.map50 - 0.05
    assert exact.rounds[-1].score.map50 > 0.1
