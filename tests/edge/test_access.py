"""Who is let in, and that every refusal is logged."""

import json
import shutil
import stat
from contextlib import closing
from datetime import timedelta

import grpc
import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import feddet
from feddet.launch.credentials import issue_credentials, read_authority
from feddet.runs import database
from feddet.runs.members import Members
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from feddet.v1.admin_pb2_grpc import AdminServiceStub
from feddet.v1.federation_pb2_grpc import FederationServiceStub
from feddet.wire.addresses import Address
from feddet.wire.certificates import Authority, Identity, new_key
from feddet.wire.connection import Connection
from feddet.wire.home import Home
from feddet.wire.retries import Refused
from feddet.wire.transport import open_channel
from tests.support.processes import command, wait_for


def issued_by(authority, name, role, **lifetime):
    key = new_key()
    return Identity(key, authority.issue(key.public_key(), name, role, **lifetime))


def recorded(run, name, **lifetime):
    """A certificate that the run knows as the member's own."""
    identity = issued_by(read_authority(run.directory.authority), name, "client", **lifetime)
    with database.connect(run.directory) as connection:
        Members(connection).certify(name, identity.certificate.public_bytes(Encoding.DER))
    return identity


def get_run(run, identity, trusting=None):
    trusted = (trusting or read_authority(run.directory.authority)).certificate_pem()
    with open_channel(Address.parse(run.address), trusted, identity) as channel:
        return FederationServiceStub(channel).GetRun(pb.GetRunRequest(), timeout=30)


def code_of(call):
    with pytest.raises(grpc.RpcError) as error:
        call()
    return error.value.code()


def logged_refusals(run):
    lines = [json.loads(line) for line in run.log("aggregator").splitlines() if line[0] == "{"]
    return [(line["client"], line["reason"]) for line in lines if "reason" in line]


@pytest.mark.parametrize(
    ("identity_for", "logged"),
    [
        (lambda run: None, "PEER_DID_NOT_RETURN_A_CERTIFICATE"),
        (
            lambda run: issued_by(Authority.create("other"), "admin", "admin"),
            "CERTIFICATE_VERIFY_FAILED",
        ),
        (lambda run: recorded(run, "client-1", lifetime=timedelta(hours=-1)), "has expired"),
    ],
    ids=["none", "another authority's", "expired"],
)
def test_a_bad_certificate_fails_the_handshake(run, identity_for, logged):
    assert code_of(lambda: get_run(run, identity_for(run))) == StatusCode.UNAVAILABLE
    assert wait_for(lambda: logged in run.log("aggregator"))


def test_a_certificate_that_the_same_authority_signed_for_something_else_is_refused(run):
    stranger = issued_by(read_authority(run.directory.authority), "admin", "admin")

    assert code_of(lambda: get_run(run, stranger)) == StatusCode.UNAUTHENTICATED
    assert logged_refusals(run) == [("", "unknown_certificate")]


def test_a_member_does_not_trust_another_authoritys_aggregator(run):
    own = Home(run.directory.clients / "client-1").identity()

    assert get_run(run, own).run_id == run.manifest.id
    assert code_of(lambda: get_run(run, own, Authority.create("other"))) == StatusCode.UNAVAILABLE


UPDATE_OF_ANOTHER = pb.PullRequest(artifact=pb.ARTIFACT_UPDATE, round=1, client="client-2")


def test_each_role_keeps_to_its_own_calls(run):
    calls = [
        ("client-1", lambda c: AdminServiceStub(c.channel).GetStatus(admin_pb2.GetStatusRequest())),
        (
            "client-1",
            lambda c: AdminServiceStub(c.channel).Invite(admin_pb2.InviteRequest(name="x")),
        ),
        ("evaluator", lambda c: AdminServiceStub(c.channel).Revoke(admin_pb2.RevokeRequest())),
        ("client-1", lambda c: c.stub.SubmitScores(pb.SubmitScoresRequest(round=1))),
        ("client-1", lambda c: list(c.stub.Pull(UPDATE_OF_ANOTHER))),
        ("evaluator", lambda c: list(c.stub.Pull(UPDATE_OF_ANOTHER))),  # scoring.clients is off
        ("evaluator", lambda c: c.stub.Push(iter([pb.PushRequest()]))),
        ("admin", lambda c: list(c.stub.Attend(iter([pb.AttendRequest(hello=pb.Hello())])))),
    ]

    codes = [code_of(lambda n=name, c=call: c(run.connection(n))) for name, call in calls]

    assert set(codes) == {StatusCode.PERMISSION_DENIED}
    assert logged_refusals(run) == [(name, "wrong_role") for name, _ in calls]


def test_a_client_cannot_push_under_anothers_name(run):
    client = run.member("client-1")

    with pytest.raises(Refused, match="client-1 may not push as 'client-2'"):
        client.push(client.task().round, client="client-2")

    assert logged_refusals(run) == [("client-1", "wrong_name")]
    assert run.status().waiting_for == ["client-1", "client-2"]


def test_revoking_ends_open_streams_at_once_and_discards_the_clients_update(run):
    kept, revoked = run.member("client-1"), run.member("client-2")
    revoked.push(revoked.task().round)

    assert command("revoke", "client-2", "--run", run.run).returncode == 0

    with pytest.raises(Refused, match="client-2 has been revoked"):
        revoked.task(timeout=10)
    with pytest.raises(Refused, match="revoked"):
        revoked.pull(pb.ARTIFACT_WEIGHTS, 0)
    assert logged_refusals(run) == [("client-2", "revoked")] * 2
    kept.push(kept.task().round)
    run.wait_until_committed(1)
    assert run.results().rounds[0].clients == ["client-1"]


def test_a_revocation_outlives_a_restart(run):
    with feddet.Admin(run.run) as admin:
        admin.revoke("client-2")
    run.process.kill()
    run.process.wait()
    run.aggregator()

    with pytest.raises(Refused, match="revoked"):
        run.member("client-2").task()


def test_a_certificate_renews_itself_with_a_new_key(run):
    home = Home(run.directory.clients / "client-1")
    old = recorded(run, "client-1", lifetime=timedelta(days=5))
    home.write_identity(old)

    client = run.member("client-1")
    client.push(client.task().round)

    new = home.identity().certificate
    assert (new.not_valid_after_utc - old.certificate.not_valid_after_utc).days >= 84
    assert new.public_key() != old.certificate.public_key()
    assert new.subject == old.certificate.subject


def test_files_with_keys_are_private(run):
    keys = [p for p in run.run.rglob("*") if p.is_file() and b"PRIVATE KEY" in p.read_bytes()]

    assert len(keys) == 5  # the authority, the admin, the evaluator and two clients
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys} == {0o600}


def test_health_and_reflection(run):
    channel = run.connection("client-1").channel
    question = health_pb2.HealthCheckRequest(service="feddet.v1.FederationService")

    answer = health_pb2_grpc.HealthStub(channel).Check(question)

    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    assert "feddet.v1.AdminService" in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_status_says_whom_the_run_waits_for(run):
    client = run.member("client-1")
    client.push(client.task().round)

    text = command("status", cwd=run.run).stdout
    status = json.loads(command("status", "--run", run.run, "--json").stdout)

    assert text.startswith("round 1/3: training, waiting for client-2")
    connected = {member["name"]: member["connected"] for member in status["members"]}
    assert connected == {"client-1": True, "client-2": False, "evaluator": False}


def test_two_copies_of_the_admins_folder_each_renew(run, tmp_path):
    homes = [run.directory.admin, shutil.copytree(run.directory.admin, tmp_path / "copy")]
    for home in homes:
        with closing(Connection(Home(home))) as connection:
            connection.renew()

    for home in homes:
        with feddet.Admin(str(home)) as admin:
            assert admin.status().run_id == run.manifest.id


def test_a_live_runs_certificates_are_not_replaced(run, tmp_path):
    with pytest.raises(feddet.FeddetError, match="in use"):
        issue_credentials(
            run.directory, run.manifest, tmp_path / "elsewhere", run.directory.evaluator
        )

    assert run.member("client-1").task().round == 1
