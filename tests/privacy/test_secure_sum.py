"""The protocol's arithmetic and its refusals, with no network."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st

from feddet.privacy.randomness import add_mask
from feddet.privacy.secure_sum import Breach, Participant, new_secret, unmask
from feddet.v1 import privacy_pb2 as pb
from feddet.v1.federation_pb2 import UpdateHeader
from feddet_client.state.store import Upload
from feddet_client.tasks.masking import Masking
from tests.support.scripted import schema_of_size
from tests.support.stages import algorithm_of, opening, view


@given(st.data())
@limited(max_examples=30)
def test_the_sum_is_exact_whoever_drops_out(data):
    names = data.draw(st.permutations("abcdefg"))
    threshold, *left = sorted(data.draw(st.lists(st.integers(3, 7), min_size=4, max_size=4)))
    revealing, surviving, sharing = (names[:count] for count in left)
    people, known = opening(names, threshold, sharing)
    rows = np.random.default_rng(0).integers(2**32, size=(len(surviving), 50), dtype=np.uint32)
    plain = rows.sum(0, dtype=np.uint32)
    for name, row in zip(surviving, rows, strict=True):
        people[name].mask(view(known, name), row)
    known.survivors.extend(surviving)
    for name in revealing:
        known.revealed[name].CopyFrom(people[name].revealed_shares(view(known, name)))
    total = rows.sum(0, dtype=np.uint32)
    assert (total != plain).all()
    unmask(total, known)
    assert (total == plain).all()


@pytest.mark.parametrize("size", [0, 1, 2**16, 2**16 + 3, 200_001])
def test_a_mask_is_the_keystream_of_aes_in_counter_mode(size):
    row, key = np.zeros(size, np.uint32), bytes(range(32))
    add_mask(row, key, +1)
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(4 * size))
    assert row.tobytes() == stream


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"threshold": 2}, "threshold of 2"),
        ({"survivors": ["a", "b"]}, "2 clients"),
        ({"survivors": ["b", "c", "d"]}, "not among"),
        ({"survivors": ["a", "b", "e"]}, "shared no keys"),
        ({"attempt": b"2"}, "do not open"),
    ],
)
def test_a_client_refuses_to_reveal_outside_the_protocol(changes, complaint):
    people, known = opening("abcde", 3, "abcd")
    known.survivors.extend("abc")
    with pytest.raises(Breach, match=complaint):
        people["a"].revealed_shares(view(known, "a", **changes))


@pytest.mark.parametrize("key", ["its own", "a copy", bytes(32), b"short"])
def test_a_client_refuses_unsound_keys(key):
    people, known = opening("abc", 3)
    if key == "its own":
        known.keys["a"].masking = Participant("a", new_secret()).keys().masking
    else:
        known.keys["b"].masking = known.keys["c"].masking if key == "a copy" else key
    with pytest.raises(Breach, match="key"):
        people["a"].sealed_shares(view(known, "a"))


def test_one_secret_masks_one_upload_and_answers_for_one_set_of_survivors(tmp_path):
    def site(stage, task):
        task.round, task.stage, task.attempt = 1, stage, b"1"
        return Masking("a", tmp_path, task)  # afresh each time, as after a restart

    others = {name: Participant(name, new_secret()) for name in "bcd"}
    keys = {name: other.keys() for name, other in others.items()}
    keys["a"] = site(pb.SECURE_STAGE_ADVERTISE_KEYS, pb.SecureTask()).answer().keys
    task = pb.SecureTask(threshold=3, keys=keys)
    sealed = {"a": site(pb.SECURE_STAGE_SHARE_KEYS, task).answer().sealed}
    sealed |= {name: other.sealed_shares(task) for name, other in others.items()}
    known = pb.SecureTranscript(threshold=3, keys=keys, sealed=sealed)
    assert (tmp_path / "round-1.secret").stat().st_mode & 0o077 == 0

    for _ in range(2):
        site(pb.SECURE_STAGE_MASKED_INPUT, view(known, "a")).before_push(
            Upload(UpdateHeader(sha256="first"), b"", 0)
        )
        site(pb.SECURE_STAGE_UNMASKING, view(known, "a", survivors=["a", "b", "c", "d"])).answer()
    with pytest.raises(Breach, match="cannot make it again"):
        site(pb.SECURE_STAGE_MASKED_INPUT, view(known, "a")).before_push(
            Upload(UpdateHeader(sha256="second"), b"", 0)
        )
    with pytest.raises(Breach, match="other survivors"):
        site(pb.SECURE_STAGE_UNMASKING, view(known, "a", survivors=["a", "b", "c"])).answer()


def test_values_at_and_past_the_range_do_not_wrap_around():
    schema = schema_of_size()
    weights = {name: np.ones(shape, np.float32) for name, shape in schema.trained().items()}
    fixed = algorithm_of(schema, {"privacy.secure_aggregation": True}).encoder.summable
    for value, parameter, buffer in [(16, 16, 16), (-1e30, -16, -1024), (1e-3, 1e-3, 1e-3)]:
        delta = {name: array * np.float32(value) for name, array in weights.items()}
        total = np.sum(
            [fixed.encode_term(delta, {}, weights, {}, 1 / 200, 200)[0]] * 200,
            axis=0,
            dtype=np.uint32,
        )
        mean, _ = fixed.decode_sum(total, weights, {}, 1)
        assert mean["weight"] == pytest.approx(parameter, rel=1e-6, abs=100 * 2**-26)
        assert mean["mean"] == pytest.approx(buffer, rel=1e-6, abs=100 * 2**-20)
