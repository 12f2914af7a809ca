import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from feddet.detectors import registry
from feddet.detectors.state import schema_of
from feddet.federation.codecs.signs import BLOCK, PARTS
from feddet.federation.stage import BadUpdate
from feddet.tensors.files import save, to_bytes
from feddet.tensors.schema import Schema
from tests.support.stages import algorithm_of, check_of

SCHEMA = Schema.model_validate(
    {
        "kernel": {"shape": [35, 9, 3, 3], "kind": "parameter"},  # not a whole number of blocks
        "bias": {"shape": [35], "kind": "parameter"},
        "gain": {"shape": [], "kind": "parameter"},
        "variance": {"shape": [3000], "kind": "variance"},
    }
)
presets = st.sampled_from(["compact", "minimal"])


def codec_of(schema, preset):
    return algorithm_of(schema, {"transfer.preset": preset}).codec


def noise(schema, seed, scale=1.0, power=1):
    rng = np.random.default_rng(seed)
    return {
        name: np.asarray(scale * rng.normal(size=shape) ** power, np.float32)
        for name, shape in schema.trained().items()
    }


@given(presets, st.integers(0, 99), st.sampled_from([1e-9, 1e-3, 10]), st.sampled_from([1, 5]))
def test_the_error_is_smaller_than_the_change_and_no_sign_turns(preset, seed, scale, power):
    codec, delta = codec_of(SCHEMA, preset), noise(SCHEMA, seed, scale, power)

    decoded = dict(codec.decode(codec.encode(delta, {})[0].items()))

    for name, array in delta.items():
        assert (decoded[name].shape, decoded[name].dtype) == (array.shape, np.float32)
        assert (np.sign(decoded[name]) * np.sign(array) >= 0).all()
        assert np.linalg.norm(decoded[name] - array) < 0.9 * np.linalg.norm(array)
    assert (np.abs(decoded["variance"]) <= np.abs(delta["variance"])).all()
    np.testing.assert_allclose(decoded["bias"], delta["bias"], rtol=2**-7)


def test_a_block_keeps_its_largest_half_at_their_mean_magnitude():
    codec, delta = codec_of(SCHEMA, "compact"), noise(SCHEMA, 0)
    block = delta["kernel"].ravel()[BLOCK : 2 * BLOCK]
    largest = np.argsort(np.abs(block))[BLOCK // 2 :]
    expected = np.zeros(BLOCK)
    expected[largest] = np.sign(block[largest]) * np.abs(block[largest]).mean()

    decoded = dict(codec.decode(codec.encode(delta, {})[0].items()))

    np.testing.assert_allclose(decoded["kernel"].ravel()[BLOCK : 2 * BLOCK], expected, rtol=0.091)


@given(presets, st.integers(0, 99))
def test_what_was_sent_and_the_residual_add_up_to_every_change(preset, seed):
    codec, residual, sent, meant = codec_of(SCHEMA, preset), {}, 0, 0
    for number in range(5):
        delta = noise(SCHEMA, seed + number)
        packed, residual = codec.encode(delta, residual)
        sent, meant = sent + dict(codec.decode(packed.items()))["kernel"], meant + delta["kernel"]

    np.testing.assert_allclose(sent + residual["kernel"], meant, atol=1e-5)


def test_nothing_codes_to_nothing():
    codec = codec_of(SCHEMA, "minimal")
    packed, _ = codec.encode(noise(SCHEMA, 0, scale=0), {})
    assert not any(array.any() for _, array in codec.decode(packed.items()))


def test_even_noise_shrinks_by_the_stated_ratios_for_yolov8n():
    schema = schema_of(registry.create("yolov8n", "none", ["a", "b"], 64))
    delta = noise(schema, 0)
    for preset, ratio in [("compact", 19), ("minimal", 52)]:
        packed, _ = codec_of(schema, preset).encode(delta, {})
        assert len(to_bytes(delta)) > ratio * len(to_bytes(packed))


def verdict(tmp_path, changes):
    weights = {name: np.full(shape, 9, np.float32) for name, shape in SCHEMA.trained().items()}
    packed, _ = codec_of(SCHEMA, "compact").encode(noise(SCHEMA, 0), {})
    for part, change in changes.items():
        packed["coded-delta/" + part] = change(packed["coded-delta/" + part].copy())
    save(tmp_path / "update", packed)
    try:
        check_of(SCHEMA, weights, {"transfer.preset": "compact"})(tmp_path / "update")
    except BadUpdate as bad:
        return bad.reason
    return "accepted"


def frame(content):
    return lambda _: np.frombuffer(zstandard.compress(content), np.uint8)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, "accepted"),
        ({"kept": frame(bytes(10**8))}, "malformed"),
        ({"kept": lambda part: part[:-9]}, "malformed"),
        ({"negative": lambda part: part[:-1]}, "malformed"),
        ({"scales": lambda part: part.astype(np.float32)}, "wrong_type"),
        ({"scales": frame(b"\xff" * 23)}, "too_large"),
        ({"bfloat16": frame(b"\xff" * 2 * 3036)}, "not_finite"),
    ],
)
def test_a_coded_update_is_checked_like_any_other(tmp_path, changes, reason):
    assert verdict(tmp_path, changes) == reason


def test_damage_anywhere_gives_a_verdict_and_never_a_crash(tmp_path):
    rng = np.random.default_rng(0)

    def damaged(part):
        part[rng.integers(min(len(part), rng.choice([12, 10**6])))] = rng.integers(256)
        return part

    verdicts = {verdict(tmp_path, {part: damaged}) for part in PARTS for _ in range(40)}

    assert {"malformed", "accepted"} <= verdicts
