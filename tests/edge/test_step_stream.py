"""What the aggregator makes of a client that misbehaves on the stream of steps."""

import numpy as np
import pytest

from feddet.privacy.cohort import CohortMember
from feddet.tensors.files import to_bytes
from feddet.v1.federation_pb2 import AttendRequest
from feddet.v1.steps_pb2 import Ready, StepAnswer
from feddet.wire.retries import Refused
from tests.support.scripted import ScriptedRun

SYNC = {"strategy.name": "sync", "train.augment": {"crop": 0, "mosaic": 0}, "train.steps": 2}
WORDS = 12 + 3_000_000  # with `megabytes=12`, more than one message may hold


def first_step(member):
    task, key = member.task(), CohortMember(member.name).public_key
    ready = Ready(attempt=task.attempt, public_key=key, examples=member.examples)
    member.session.send(AttendRequest(ready=ready))
    return member.task()


def answer(member, task, payload, **changes):
    fields = {"attempt": task.attempt, "step": task.step, "payload": payload} | changes
    member.session.send(AttendRequest(step=StepAnswer(**fields)))


def insist(member, task, payload, **changes):
    """If a write fails as the stream ends, gRPC hides the refusal, and the task comes again."""
    for _ in range(3):
        answer(member, task, payload, **changes)
        assert member.task() == task


def test_bad_terms_are_refused_late_ones_ignored_and_large_ones_cross_in_chunks(tmp_path):
    sound = to_bytes({"term": np.ones(WORDS, np.uint32)})
    bad = [
        (b"not safetensors", {}, "malformed"),
        (to_bytes({"term": np.ones(WORDS - 1, np.uint32)}), {}, "malformed"),
        (to_bytes({"term": np.ones(WORDS, np.float32)}), {}, "malformed"),
        (sound, {"train_seconds": float("nan")}, "not_finite"),
        (sound, {"train_seconds": 1e308}, "not_finite"),
        (bytes(2 * len(sound)), {}, "oversized"),
    ]
    with ScriptedRun(tmp_path, 1, SYNC, megabytes=12) as run:
        run.aggregator()
        member = run.member("client-1")
        task = first_step(member)
        for payload, changes, reason in bad:
            with pytest.raises(Refused, match=reason):
                insist(member, task, payload, **changes)
            assert reason in run.status().members[0].problem
            member = run.member("client-1")
            assert member.task() == task

        answer(member, task, b"late", attempt=b"another")
        answer(member, task, sound)
        second = member.task()
        assert (second.step, second.moved_from) == (1, task.version)
        assert len(second.payload) > 4 * WORDS
        answer(member, second, sound)
        run.wait_until_committed(1)
        assert (run.weights(1)["weight"] > 1).all()
