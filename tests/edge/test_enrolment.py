import base64
import ssl
import subprocess
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

import feddet
from feddet.v1 import enrolment_pb2 as pb
from feddet.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from feddet.wire import tokens
from feddet.wire.addresses import Address
from feddet.wire.certificates import new_key, signing_request_pem
from feddet.wire.transport import open_channel
from feddet_aggregator.rpc.enrolment_service import MAX_BAD_TOKENS_PER_MINUTE
from tests.support.processes import command
from tests.support.scripted import ScriptedRun

EXAMPLE = Path(__file__).parents[2] / "examples" / "stub_client.py"


def invite(run, name="site", **options):
    with feddet.Admin(run.run) as admin:
        return admin.invite(name, **options)


def enrol(token, key=None, **fields):
    """The certificate, or the reason for the refusal."""
    invitation = tokens.decode(token)
    authority = ssl.DER_cert_to_PEM_cert(invitation.authority_der).encode()
    honest = {
        "secret": invitation.secret,
        "signing_request_pem": signing_request_pem(key or new_key()),
    }
    with open_channel(Address.parse(invitation.enrolment_address), authority, None) as channel:
        try:
            request = pb.EnrolRequest(**honest | fields)
            return EnrolmentServiceStub(channel).Enrol(request, timeout=30).certificate_pem
        except grpc.RpcError as error:
            return error.details().partition(":")[0]


def test_a_token_enrols_one_key_and_never_reaches_the_log_or_the_disk(run):
    token, key = invite(run), new_key()

    first = enrol(token, key)

    assert first.startswith("-----BEGIN CERTIFICATE")
    assert enrol(token, key) == first
    assert enrol(token) == "used_token"
    assert "used_token" in run.log("aggregator")
    secret = tokens.decode(token).secret
    stored = run.log("aggregator").encode() + run.directory.database.read_bytes()
    forms = (token.encode(), secret, secret.hex().encode(), base64.b64encode(secret), b"PRIVATE")
    assert not any(form in stored for form in forms)


def test_an_expired_token_is_refused(run):
    token = invite(run, lifetime_s=1)
    time.sleep(1.1)

    assert enrol(token) == "expired_token"
    assert "expired_token" in run.log("aggregator")


def test_a_replaced_or_revoked_token_is_refused(run):
    replaced, revoked = invite(run), invite(run)
    assert enrol(replaced) == "unknown_token"

    with feddet.Admin(run.run) as admin:
        admin.revoke("site")

    assert enrol(revoked) == "unknown_token"


def test_a_bad_signing_request_does_not_use_up_the_token(run):
    token = invite(run)

    assert enrol(token, signing_request_pem="nonsense") == "malformed"
    assert "CERTIFICATE" in enrol(token)


def test_wrong_tokens_are_limited(run):
    token = invite(run)

    reasons = [enrol(token, secret=bytes(32)) for _ in range(MAX_BAD_TOKENS_PER_MINUTE + 1)]

    assert reasons == ["unknown_token"] * MAX_BAD_TOKENS_PER_MINUTE + ["too_many_attempts"]


def test_names_that_are_taken_or_unsafe_are_refused(run):
    for name in ("admin", "evaluator", "client-1", "../x", "a b", "x\n", "", "a" * 64):
        with pytest.raises(feddet.FeddetError, match=r"name_taken|malformed"):
            invite(run, name)


def test_the_command_prints_only_the_token_on_standard_output(run):
    printed = command("invite", "site", "--run", run.run, "--address", "[::1]:9000").stdout

    assert tokens.decode(printed).address == "[::1]:9000"
    assert tokens.decode(printed).enrolment_address == "[::1]:9001"


def test_a_token_that_was_wrapped_is_read_and_one_cut_short_is_not(run):
    token = invite(run)

    assert tokens.decode(f" {token[:70]}\r\n{token[70:]}\n") == tokens.decode(token)
    for length in range(len(token)):
        with pytest.raises(feddet.FeddetError, match="not a whole token"):
            tokens.decode(token[:length])


def test_the_example_client_joins_a_run_that_has_no_clients_of_its_own(tmp_path):
    with ScriptedRun(tmp_path, clients=0, settings={"rounds": 2}) as run:
        run.aggregator()
        run.scorer()

        subprocess.run([sys.executable, EXAMPLE, invite(run)], check=True, timeout=90)

        assert [each.clients for each in run.results().rounds] == [["site"], ["site"]]
        np.testing.assert_allclose(run.weights(2)["weight"], (1 - 1e-4) ** 2, rtol=1e-6)


def test_the_aggregator_returns_to_the_address_in_its_tokens(tmp_path):
    with ScriptedRun(tmp_path) as run:
        run.address = "127.0.0.1:0"
        first = run.aggregator()
        token = invite(run)
        first.kill()
        first.wait()

        run.start("aggregator", "aggregator", run.run, stdout=subprocess.PIPE).stdout.readline()

        assert "CERTIFICATE" in enrol(token)
