"""Every kind of bad update is refused with its reason, is counted, and changes nothing."""

from collections import Counter

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from feddet.tensors.files import to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Outdated
from tests.faults.oracle import assert_ends_with
from tests.support.scripted import scrape


def filled(value, shape=(4, 3), dtype=np.float32):
    return np.full(shape, value, dtype)


# The reason, and what differs from a sound update.
BAD_TENSORS = [
    ("not_finite", {"weight": filled(np.nan)}),
    ("not_finite", {"mean": filled(-np.inf, 4)}),
    ("not_finite", {"variate/weight": filled(np.nan)}),
    ("too_large", {"weight": filled(11)}),
    ("too_large", {"weight": filled(3e38)}),
    ("too_large", {"mean": filled(1e9, 4)}),
    ("too_large", {"variate/weight": filled(1e9)}),
    ("negative_variance", {"variance": filled(-2, 4)}),
    ("wrong_shape", {"weight": filled(0, (3, 4))}),
    ("wrong_type", {"weight": filled(0, dtype=np.float16)}),
    ("wrong_type", {"weight": filled(0, dtype=np.int32)}),
    ("wrong_tensors", {"frozen": filled(0, 2)}),
    ("oversized", {"weight": filled(0, 100_000)}),
]
BAD_FILES = [
    ("wrong_tensors", lambda sound: to_bytes({"weight": filled(0)})),
    ("malformed", lambda sound: b""),
    ("malformed", lambda sound: sound[:-4]),
    ("malformed", lambda sound: sound + b"more"),
    ("malformed", lambda sound: b"\xff" * 8 + sound[8:]),
    ("malformed", lambda sound: sound.replace(b"{", b"[", 1)),
]
BAD_CLAIMS = [
    ("truncated", {"size": 2000}),
    ("oversized", {"size": 10}),
    ("oversized", {"size": 2**60}),
    ("bad_checksum", {"sha256": "0" * 64}),
    ("malformed", {"sha256": "not a checksum"}),
    ("wrong_offset", {"offset": 2000}),
    ("wrong_name", {"client": "client-2"}),
    ("no_examples", {"examples": 0}),
    ("false_count", {"examples": 1_000_000}),
    ("false_count", {"steps": 0}),
    ("false_count", {"steps": 2}),
    ("not_finite", {"losses": {"box": np.nan}}),
    ("not_finite", {"train_seconds": np.inf}),
    ("malformed", {"train_seconds": -1}),
    ("malformed", {"losses": {"two words": 1}}),
    ("malformed", {"losses": {f"loss{n}": 1 for n in range(17)}}),
    ("stale", {"round": 1}),
    ("late", {"round": 2}),
    ("unexpected", {"round": 4}),
]


def reason_for_refusing(client, request):
    with pytest.raises(grpc.RpcError) as refusal:
        client.connection.stub.Push(iter([request]), timeout=60)
    assert refusal.value.code() != StatusCode.UNKNOWN
    return refusal.value.details().partition(":")[0]


def test_bad_updates_are_refused_and_counted_and_leave_no_trace(scripted):
    settings = {
        "strategy.name": "scaffold",
        "participation.quorum": 1,
        "participation.deadline_s": 1e-3,
    }
    run = scripted(2, settings)
    aggregator = run.aggregator("--metrics", "127.0.0.1:0")
    run.scorer()
    bad, good = run.member("client-1"), run.member("client-2")
    for _ in range(2):
        good.push(good.task().round)
    assert good.task().round == 3

    sound = to_bytes(bad.update(3))
    attempts = [
        *((reason, to_bytes(bad.update(3) | tensors), {}) for reason, tensors in BAD_TENSORS),
        *((reason, damage(sound), {}) for reason, damage in BAD_FILES),
        *((reason, sound, claims) for reason, claims in BAD_CLAIMS),
    ]
    requests = [
        (reason, pb.PushRequest(header=bad.header(3, content, **claims), chunk=content))
        for reason, content, claims in attempts
    ]
    requests.append(("malformed", pb.PushRequest(chunk=sound)))
    reasons = [reason for reason, _ in requests]
    assert [reason_for_refusing(bad, request) for _, request in requests] == reasons

    counts = {("client-1", "Push", reason): n for reason, n in Counter(reasons).items()}
    assert scrape(aggregator, "feddet_refusals_total") == counts
    assert len(list(run.directory.spool.iterdir())) <= 1
    good.push(3)
    assert_ends_with(run, [["client-2"]] * 3)


def test_a_refused_client_may_try_again_and_a_repeat_counts_once(scripted):
    run = scripted(2, {"rounds": 1})
    run.aggregator()
    run.scorer()
    first, second = run.member("client-1"), run.member("client-2")
    first.task()

    def request(tensors):
        content = to_bytes(first.update(1) | tensors)
        return pb.PushRequest(header=first.header(1, content), chunk=content)

    assert reason_for_refusing(first, request({"weight": filled(np.nan)})) == "not_finite"
    assert run.status().members[0].problem.startswith("not_finite: weight")
    for _ in range(2):
        first.connection.stub.Push(iter([request({})]))
    assert reason_for_refusing(first, request({"weight": filled(0)})) == "duplicate"
    assert not run.status().members[0].problem
    second.play()
    assert_ends_with(run, [run.clients])


def test_a_client_cannot_leave_a_round_that_has_no_secure_sum(scripted):
    run = scripted(2)
    run.aggregator()
    member = run.member("client-1")
    member.task()
    with pytest.raises(Outdated):
        member.connection.call("SubmitSecure", pb.SubmitSecureRequest(answer={"withdrawal": "no"}))
    assert run.status().waiting_for == ["client-1", "client-2"]
