"""Secure aggregation in a real aggregator, with clients that drop out on cue."""

import zlib

import numpy as np
import pytest
from scipy import stats

import feddet
from feddet.config.loading import flatten
from feddet.federation.build import build
from feddet.federation.codecs.masks import MASKED
from feddet.federation.stage import ClientRound
from feddet.privacy.secure_sum import Breach
from feddet.tensors.files import TensorFile
from feddet.v1 import federation_pb2 as pb
from feddet.v1 import privacy_pb2
from feddet.wire.retries import Outdated, Refused
from feddet_client.tasks.masking import Masking
from tests.support.processes import TINY, wait_for
from tests.support.scripted import update_of

SECURE = {"rounds": 1, "privacy.secure_aggregation": True}
KEYS, SHARES, INPUT, UNMASKING = STAGES = (1, 2, 3, 4)


def take_part(run, name, stops_at=None, silently=False, spoil=lambda stage, row: None):
    member = run.member(name)
    folder = member.connection.home.root

    def answer(task):
        secure = task.secure if isinstance(task, pb.TrainTask) else task
        if secure.stage == stops_at:
            failure = pb.ReportFailureRequest(round=task.round, message="gone")
            return silently or member.connection.call("ReportFailure", failure)
        try:
            masking = Masking(name, folder, secure)
            if secure.stage == INPUT:
                weights = member.pull(pb.ARTIFACT_WEIGHTS, task.round - 1)
                encoder = build(run.manifest.config, run.manifest.tensors).encoder
                now = ClientRound(weights, secure, masking.mask)
                payload, _ = encoder.encode(member.update(task.round), {}, now)
                spoil(secure.stage, payload[MASKED])
                return member.push(task.round, payload, attempt=secure.attempt)
            reply = masking.answer()
            spoil(secure.stage, None)
        except Breach as breach:
            reply = privacy_pb2.SecureAnswer(withdrawal=str(breach))
        request = pb.SubmitSecureRequest(attempt=secure.attempt, answer=reply)
        return member.connection.call("SubmitSecure", request)

    return member.on_tasks(answer)


def started(scripted, clients, quorum=None, deadline_s=3600, **options):
    rules = {"participation.quorum": quorum, "participation.deadline_s": quorum and deadline_s}
    run = scripted(clients, SECURE | rules, **options)
    run.process = run.aggregator()
    run.scorer()
    return run


def assert_is_the_plain_mean(run, names):
    assert run.wait_until_finished().rounds[0].clients == sorted(names)
    sizes = [run.clients[name].examples for name in names]
    part = sum(sizes) / sum(client.examples for client in run.clients.values())
    for tensor, found in run.weights(1).items():
        deltas = [update_of(run, name, 1)[tensor] for name in names]
        step = 2**-20 if tensor in ("mean", "variance") else 2**-26
        # Half a step for each client, and float32's own rounding near 1.
        error = len(names) * step / 2 / part + 2**-23
        assert np.abs(found - 1 - np.average(deltas, 0, sizes)).max() <= error


@pytest.mark.parametrize("stage", STAGES)
def test_the_sum_is_the_plain_one_when_a_third_drop_out_at_one_stage(scripted, stage):
    run = started(scripted, 9, quorum=6)
    names = list(run.clients)
    for name in names:
        take_part(run, name, stage if name in names[::3] else None)
    assert_is_the_plain_mean(run, [n for n in names if stage == UNMASKING or n not in names[::3]])


def test_the_sum_is_the_plain_one_when_a_third_of_the_rest_drop_out_at_every_stage(scripted):
    run = started(scripted, 27, quorum=5)
    stops = [KEYS] * 9 + [SHARES] * 6 + [INPUT] * 4 + [UNMASKING] * 3 + [None] * 5
    names = list(np.random.default_rng(0).permutation(list(run.clients)).tolist())
    for name, stage in zip(names, stops, strict=True):
        take_part(run, name, stage)
    assert_is_the_plain_mean(run, names[-8:])


def test_a_client_that_falls_silent_is_left_behind_at_the_deadline(scripted):
    run = started(scripted, 4, quorum=3, deadline_s=1e-3)
    silent, *rest = run.clients
    take_part(run, silent, KEYS, silently=True)
    for name in rest:
        take_part(run, name)
    assert_is_the_plain_mean(run, rest)


def test_a_stored_upload_is_uniform_noise_and_a_lost_checkpoint_is_made_again(scripted):
    run = started(scripted, 3, megabytes=4)
    for name in run.clients:
        take_part(run, name)
    assert_is_the_plain_mean(run, list(run.clients))
    ((name, row),) = TensorFile(run.directory.update(1, "client-1"))
    assert name == MASKED
    # The masks are never seeded, so each bound is one that chance breaks once in a million runs.
    for byte in row.view(np.uint8).reshape(-1, 4).T:
        assert stats.chisquare(np.bincount(byte, minlength=256)).pvalue > 1e-6
    assert stats.kstest(row / 2**32, "uniform").pvalue > 1e-6
    plain = update_of(run, "client-1", 1)["layer0"]
    assert stats.pearsonr(row[: len(plain)] / 2**32, plain).pvalue > 1e-6
    assert stats.pearsonr(row[1:] / 2**32, row[:-1] / 2**32).pvalue > 1e-6
    assert len(zlib.compress(row.tobytes())) >= row.nbytes

    run.process.kill(), run.process.wait()
    run.directory.checkpoint(1).unlink()
    run.aggregator()
    assert_is_the_plain_mean(run, list(run.clients))


def test_the_round_begins_again_for_a_client_that_has_lost_its_secret(scripted):
    run, losses = started(scripted, 3), [SHARES]

    def forget(stage, _):
        if stage in losses:
            losses.clear()
            (run.directory.clients / "client-1/round-1.secret").unlink()

    take_part(run, "client-1", spoil=forget), take_part(run, "client-2"), take_part(run, "client-3")
    assert_is_the_plain_mean(run, list(run.clients))
    assert run.log("aggregator").count("begins again") == 1


def test_a_revoked_client_is_left_out_and_a_sum_of_two_is_never_opened(scripted):
    run = started(scripted, 3)
    take_part(run, "client-1"), take_part(run, "client-2")
    stuck = take_part(run, "client-3", INPUT, silently=True)
    wait_for(lambda: len(list(run.directory.updates.glob("*.safetensors"))) == 2)
    stuck.leave()
    with feddet.Admin(run.run) as admin:
        admin.revoke("client-3")
    wait_for(lambda: run.status().phase == 1, "a wait for more clients")
    assert run.results().rounds == []
    run.join("depot", 16).leave()
    take_part(run, "depot")
    assert_is_the_plain_mean(run, ["client-1", "client-2", "depot"])


def test_a_plain_update_and_unsound_answers_are_refused(scripted):
    run = started(scripted, 3)
    member = run.member("client-1")

    def submit(task, answer):
        member.connection.call(
            "SubmitSecure", pb.SubmitSecureRequest(attempt=task.attempt, answer=answer)
        )

    task = member.task()
    with pytest.raises(Outdated, match="unexpected"):
        member.push(1)
    with pytest.raises(Refused, match="malformed"):
        submit(task, privacy_pb2.SecureAnswer(keys={"sealing": bytes(32), "masking": b"1" * 32}))
    take_part(run, "client-2"), take_part(run, "client-3")
    submit(task, Masking(member.name, run.folder, task).answer())
    task = member.task()
    with pytest.raises(Refused, match="malformed"):
        submit(task, privacy_pb2.SecureAnswer(sealed={"by_client": {"client-1": b"1"}}))
    submit(task, Masking(member.name, run.folder, task).answer())
    assert member.task().secure.stage == INPUT
    with pytest.raises(Outdated, match="another attempt"):
        member.push(1)
    with pytest.raises(Refused, match="wrong_tensors"):
        member.push(1, attempt=task.attempt)


def test_a_sum_that_a_client_has_garbled_is_neither_used_nor_taken_again(scripted):
    run = started(scripted, 3, megabytes=0.1)
    take_part(run, "client-1", spoil=lambda stage, row: stage == INPUT and row.fill(0))
    take_part(run, "client-2"), take_part(run, "client-3")
    (only,) = run.wait_until_finished().rounds
    assert (only.left_out, only.blamed) == (list(run.clients), [])
    assert all((array == 1).all() for array in run.weights(1).values())
    assert "the sum is not sound" in run.log("aggregator")


def test_others_take_the_place_of_a_selected_client_that_fails(scripted):
    sampled = {"participation": {"selection": "random", "quorum": 3, "deadline_s": 3600}}
    run = scripted(6, SECURE | flatten(sampled))
    run.aggregator(), run.scorer()
    failing = wait_for(lambda: run.status().waiting_for)[0]
    for name in run.clients:
        take_part(run, name, INPUT if name == failing else None)
    counted = run.wait_until_finished().rounds[0].clients
    assert (len(counted), failing in counted) == (3, False)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["fedavg", "fedsgd"])
def test_real_clients_reach_the_weights_of_a_plain_run_and_withhold_their_losses(
    tmp_path, strategy
):
    settings = TINY | {"partition.scheme": "quantity", "partition.clients": 3, "rounds": 1}
    settings["strategy.name"] = "fedavg"
    settings |= {"strategy.name": strategy, "train.optimizer": "sgd"}
    weights = []
    for secure in (False, True):
        out = tmp_path / str(secure)
        own = settings | {"privacy.secure_aggregation": secure}
        (only,) = feddet.run(own, out, processes=1, quiet=True).rounds
        assert all(only.losses.values()) != secure == (not any(only.losses.values()))
        weights.append(dict(TensorFile(out / "checkpoints/round-0001.safetensors")))
    for name, plain in weights[0].items():
        assert weights[1][name] == pytest.approx(plain, abs=2e-6 if "running" in name else 2e-7)
