"""What one client can take from the others."""

import threading

import grpc
import pytest

from feddet.tensors.files import to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Refused
from feddet.wire.transport import MAX_MESSAGE_BYTES
from feddet_aggregator.rpc.authorization import MAX_CALLS_PER_MEMBER
from tests.faults.oracle import assert_ends_with
from tests.support.processes import wait_for


def test_a_message_over_the_limit_is_refused_and_not_tried_again(scripted):
    run = scripted(1, {"rounds": 1})
    run.aggregator(), run.scorer()
    client = run.member("client-1")
    too_long = pb.ReportFailureRequest(round=1, message="x" * MAX_MESSAGE_BYTES)
    with pytest.raises(Refused, match="larger than max"):
        client.connection.call("ReportFailure", too_long)
    client.play()
    assert_ends_with(run, [run.clients])


def test_a_client_stuck_in_all_the_calls_that_it_may_have_starves_nobody(scripted):
    settings = {"rounds": 2, "participation.quorum": 1, "participation.deadline_s": 1e-3}
    run = scripted(2, settings, megabytes=16)  # more than gRPC buffers
    aggregator = run.aggregator()
    run.scorer()
    stuck, never = run.member("client-1"), threading.Event()
    run.callback(never.set)
    content = to_bytes(stuck.update(stuck.task().round))

    def half_a_push():
        yield pb.PushRequest(header=stuck.header(1, content), chunk=content[:100_000])
        never.wait()

    stub = stuck.connection.stub
    push = stub.Push.future(half_a_push())
    wait_for(lambda: any(run.directory.spool.iterdir()), "the push to start")
    unread = []
    with pytest.raises(grpc.RpcError, match="too_many_calls"):  # noqa: PT012
        for _ in range(4 * MAX_CALLS_PER_MEMBER):
            unread.append(pull := stub.Pull(pb.PullRequest(artifact=pb.ARTIFACT_WEIGHTS)))
            next(pull)
    assert len(unread) >= MAX_CALLS_PER_MEMBER - 1  # with its Attend and its Push

    run.member("client-2").play()
    assert_ends_with(run, [["client-2"]] * 2)
    assert not push.done()
    aggregator.terminate()
    assert aggregator.wait(60) == 0
