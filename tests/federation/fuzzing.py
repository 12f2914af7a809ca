"""Feeds damaged updates to the check, in a process with little memory and time.

python -m tests.federation.fuzzing EXAMPLES prints how often each verdict was given.
"""

import json
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from feddet.federation.stage import BadUpdate
from feddet.tensors.files import TensorFile, to_bytes
from feddet.tensors.schema import Schema
from tests.support.stages import check_of

MEMORY_BYTES = 512 << 20
CPU_SECONDS_EACH = 1

SCHEMA = Schema(
    {"w": {"shape": (2, 3), "kind": "parameter"}, "v": {"shape": (2,), "kind": "variance"}}
)
WEIGHTS = {name: np.ones(shape, np.float32) for name, shape in SCHEMA.trained().items()}
SOUND = to_bytes(WEIGHTS)

numbers = st.integers(-1, 40) | st.sampled_from([2**31, 2**32, 2**62, 2**63, 2**64 - 1, 2**64])
values = st.recursive(
    st.none() | numbers | st.floats() | st.text(max_size=4), lambda inner: st.lists(inner)
)
fields = st.one_of(
    st.tuples(st.just("dtype"), st.sampled_from(["I32", "F16", "BF16", "F4", "C64", "BOOL", "?"])),
    st.tuples(st.just("shape"), st.lists(numbers, max_size=3) | st.sampled_from([[6], [1, 2]])),
    st.tuples(st.just("data_offsets"), st.lists(numbers, min_size=2, max_size=2)),
    st.tuples(st.sampled_from(["dtype", "shape", "data_offsets", "more"]), values),
)


def split(content):
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def joined(header_text, data):
    return len(header_text.encode()).to_bytes(8, "little") + header_text.encode() + data


@st.composite
def with_another_header(draw):
    """Still JSON, and it may name a tensor twice."""
    header, data = split(SOUND)
    entries = list(header.items())
    names = st.sampled_from([*header, "__metadata__", "variate/w"]) | st.text(max_size=3)
    for _ in range(draw(st.integers(1, 2))):
        name, entry = entries[index := draw(st.integers(0, 1))]
        entries[index : index + 1] = draw(
            fields.map(lambda field, n=name, e=entry: [(n, e | dict([field]))])
            | names.map(lambda other, e=entry: [(other, e)])
            | names.map(lambda other, n=name, e=entry: [(n, e), (other, e)])
        )
    return joined("{" + ",".join(":".join(map(json.dumps, e)) for e in entries) + "}", data)


@st.composite
def with_other_bytes(draw):
    start = draw(st.integers(0, len(SOUND)))
    patch = draw(st.binary(max_size=8))
    return SOUND[:start] + patch + SOUND[start + draw(st.sampled_from([len(patch), 0, 999])) :]


def with_another_value(index, value):
    header, data = split(SOUND)
    floats = np.frombuffer(data, np.float32).copy()
    floats[index] = value
    return joined(json.dumps(header), floats.tobytes())


CONTENTS = st.one_of(
    with_another_header(),
    with_other_bytes(),
    st.builds(with_another_value, st.integers(0, 7), st.floats(width=32) | st.just(np.nan)),
    numbers.map(lambda length: (length % 2**64).to_bytes(8, "little") + SOUND[8:]),
    st.integers(1, 1000).map(lambda depth: joined('{"w":' + "[" * depth, b"")),
    st.binary(),
)


def assert_sound(path):
    """By a reading of the format that shares nothing with the check."""
    header, data = split(path.read_bytes())
    folded = dict(TensorFile(path))
    assert folded.keys() == WEIGHTS.keys()
    for name, array in folded.items():
        assert array.tobytes() == data[slice(*header[name]["data_offsets"])]
        assert (array.dtype, array.shape) == (np.float32, WEIGHTS[name].shape)
        assert np.isfinite(array).all()
    assert np.linalg.norm(folded["w"].astype(float)) < 10.001 * np.linalg.norm(WEIGHTS["w"])
    assert (folded["v"] >= -WEIGHTS["v"]).all()


def fuzz(path, examples):
    check, verdicts = check_of(SCHEMA, WEIGHTS), Counter()

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(CONTENTS)
    def refuses_clearly_or_is_right(content):
        path.write_bytes(content)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)  # which ends the process
        try:
            check(path)
        except BadUpdate as bad:
            verdict, detail = bad.reason, bad.detail
        else:
            verdict, detail = "accepted", "sound"
            assert_sound(path)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        assert 0 < len(detail) < 300
        verdicts[verdict] += 1

    refuses_clearly_or_is_right()
    return verdicts


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(fuzz(Path(folder, "update"), int(sys.argv[1]))))
