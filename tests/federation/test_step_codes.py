"""The codes of a round of many steps, against plain integer and matrix arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from feddet.federation.codecs.rotation import Rotation, base_of, packed, unpacked
from feddet.federation.codecs.rounded_steps import RoundedSteps
from feddet.federation.codecs.whitened import SCALES, WhitenedGradients
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Kind, Schema, TensorSpec

LARGE = {"wide": (32, 16, 3, 3), "tall": (200, 24)}
SHAPES = LARGE | {"bias": (7,)}
SCHEMA = Schema({n: TensorSpec(shape=s, kind=Kind.PARAMETER) for n, s in SHAPES.items()})


@given(st.integers(1, 16), st.integers(0, 200), st.integers(1, 6), st.integers(0, 99))
def test_packed_rows_add_up_to_their_sum_however_large_the_terms(bits, values, terms, seed):
    rng, base = np.random.default_rng(seed), base_of(bits)
    assert base ** (32 // bits) <= 2**32 < (base + 1) ** (32 // bits)
    wanted = rng.integers(base, size=values) - base // 2
    rows = rng.integers(-500, 500, (terms, values))
    rows[0] += wanted - rows.sum(0)
    total = np.sum([packed(row, bits) for row in rows], axis=0, dtype=np.uint32)
    assert unpacked(total, bits, values).tolist() == wanted.tolist()
    assert len(total) == -(-values // (32 // bits))


def test_the_rotation_is_hadamards_after_fixed_signs():
    rotation, units = Rotation(60), np.eye(64, dtype=np.float32)
    matrix = np.array([rotation.forward(unit) for unit in units]).T
    np.testing.assert_array_equal(matrix * matrix[0], hadamard(64))
    assert 16 < (matrix[0] > 0).sum() < 48
    np.testing.assert_array_equal([rotation.back(column) for column in matrix.T], 64 * units)


class Gradients:
    """Whose strongest direction has 30 times the deviation of the faintest."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.axes = np.linalg.qr(self.rng.normal(size=(32, 32)))[0]
        self.codec = WhitenedGradients(SCHEMA, LARGE, 100)
        self.state = self.codec.first_state()

    def one(self, scale):
        drawn = {name: scale * self.rng.normal(size=shape) for name, shape in SHAPES.items()}
        wide = (self.axes * np.geomspace(1, 1 / 30, 32)) @ drawn["wide"].reshape(32, -1)
        return {n: a.reshape(SHAPES[n]).astype("f4") for n, a in (drawn | {"wide": wide}).items()}

    def step(self, shares, bits=4, scale=0.01):
        """The clients' gradients, their mean, and that as it is decoded."""
        own = [self.one(scale) for _ in shares]
        rows = [
            self.codec.encode_term(gradient, self.state, share, bits, self.rng)
            for gradient, share in zip(own, shares, strict=True)
        ]
        assert {len(row) for row in rows} == {self.codec.size(bits)}
        decoded = self.codec.decode_sum(np.sum(rows, 0, np.uint32), self.state, 1, bits)
        self.state = self.codec.next_state(decoded, self.state)
        return own, {n: np.average([g[n] for g in own], 0, shares) for n in SHAPES}, decoded


def relative_error(decoded, wanted):
    return np.linalg.norm(decoded - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(("clients", "bits"), [(1, 4), (2, 4), (4, 4), (16, 5), (2, 5)])
def test_the_faintest_directions_are_rounded_as_finely_as_the_strongest(clients, bits):
    source = Gradients()
    for _ in range(40):
        _, mean, decoded = source.step([1 / clients] * clients, bits)
    # Each client adds an error that is even over one cell. The cells span 9 deviations.
    theory = np.sqrt(clients / 12) * 9 / {4: 16, 5: 40}[bits]
    got, wanted = (source.axes.T @ each["wide"].reshape(32, -1) for each in (decoded, mean))
    for directions in (slice(0, 8), slice(-12, -4)):
        assert 0.5 * theory < relative_error(got[directions], wanted[directions]) < 1.5 * theory
    assert relative_error(decoded["tall"], mean["tall"]) < 1.3 * theory
    np.testing.assert_allclose(decoded["bias"], mean["bias"], atol=1e-6)


def test_a_client_with_a_tiny_share_is_not_rounded_away():
    source = Gradients()
    for _ in range(20):
        source.step([1.0])
    gradient, codec = source.one(0.01), source.codec
    rows = (codec.encode_term(gradient, source.state, 0.02, 4, source.rng) for _ in range(400))
    mean = np.mean([codec.decode_sum(row, source.state, 0.02, 4)["tall"] for row in rows], 0)
    assert relative_error(mean, gradient["tall"]) < 0.3


@pytest.mark.parametrize("leap", [100, 0.01, 0])
def test_a_leap_in_scale_does_bounded_harm_and_is_soon_followed(leap):
    source = Gradients()
    for _ in range(20):
        _, usual, _ = source.step([0.25] * 4)
    _, _, decoded = source.step([0.25] * 4, scale=0.01 * leap)
    assert np.linalg.norm(decoded["tall"]) < 3 * np.linalg.norm(usual["tall"])
    for scale in [0.01 * leap] * 40 + [0.01 * (leap or 1)] * 50:
        _, mean, decoded = source.step([0.25] * 4, scale=scale)
    assert (source.state[SCALES] > 0).all()
    assert relative_error(decoded["tall"], mean["tall"]) < 0.45


@pytest.mark.parametrize(("bits", "variance"), [(1, np.pi / 2 - 1), (2, 0.135), (8, 0.0002)])
def test_a_step_is_rounded_with_no_bias_and_the_error_of_theory(bits, variance):
    rng, codec = np.random.default_rng(0), RoundedSteps(SCHEMA, LARGE, bits)
    step = {n: rng.standard_t(4, shape).astype("f4") for n, shape in SHAPES.items()}
    step["tall"] *= 1e-4
    coded, taken = codec.encode(step, 5)
    decoded = codec.decode(coded)
    assert to_bytes(decoded) == to_bytes(taken)
    assert decoded["bias"].tobytes() == step["bias"].tobytes()
    for name in LARGE:
        assert np.vdot(decoded[name], step[name]) == pytest.approx((step[name] ** 2).sum(), 0.05)
        assert relative_error(decoded[name], step[name]) ** 2 < 1.15 * variance + 0.001
    assert sum(each.nbytes for each in coded.values()) == 9408 * bits / 8 + 4 * (7 + 32 + 200) + 8


def test_sums_of_garbage_stay_finite():
    source = Gradients()
    for _ in range(200):
        garbage = source.rng.integers(0, 2**32, source.codec.size(16), np.uint32)
        mean = source.codec.decode_sum(garbage, source.state, 1, 16)
        source.state = source.codec.next_state(mean, source.state)
    assert all(np.isfinite(each).all() for each in (*mean.values(), *source.state.values()))


def test_a_step_of_zeros_stays_zeros():
    codec = RoundedSteps(SCHEMA, LARGE, 1)
    decoded = codec.decode(codec.encode({n: np.zeros(s, "f4") for n, s in SHAPES.items()}, 1)[0])
    assert not any(each.any() for each in decoded.values())


def test_rounding_keeps_each_filters_sum_and_is_as_fine_for_a_short_filter_as_for_a_long():
    rng, codec = np.random.default_rng(0), RoundedSteps(SCHEMA, LARGE, 1, centred=["wide"])
    step = {n: rng.normal(size=shape).astype("f4") for n, shape in SHAPES.items()}
    filters = step["wide"].reshape(32, -1)
    filters -= filters.mean(1, keepdims=True)
    filters *= np.geomspace(1e-6, 100, 32)[:, None]
    decoded = codec.decode(codec.encode(step, 1)[0])["wide"].reshape(32, -1)
    np.testing.assert_allclose(decoded.sum(1) / np.linalg.norm(filters, axis=1), 0, atol=1e-5)
    assert max(map(relative_error, decoded, filters)) < 1


def test_feeding_the_error_back_is_stable_for_steps_that_are_spiky_and_persistent():
    rng, codec = np.random.default_rng(0), RoundedSteps(SCHEMA, LARGE, 1)
    step = {n: rng.standard_t(1.5, shape).astype("f4") for n, shape in SHAPES.items()}
    residual = dict.fromkeys(SHAPES, 0)
    for number in range(300):
        due = {name: step[name] + residual[name] for name in SHAPES}
        _, taken = codec.encode(due, number)
        residual = {name: due[name] - taken[name] for name in SHAPES}
        left, given, own = (np.linalg.norm(each["tall"], axis=1) for each in (residual, due, step))
        assert (left <= given * 1.001).all()
        assert np.median(left / own) < 1.5
    assert (left / own).max() < 6
