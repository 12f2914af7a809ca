"""A client's copy of the weights under a lossy preset, against a real aggregator."""

import hashlib

import pytest

from feddet.federation.build import build
from feddet.tensors.files import to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet_client.state.weights_cache import weights_of
from tests.support.training import same_bits

ROUNDS = 24


@pytest.fixture
def play(scripted, tmp_path):
    """Plays a run up to a round, and says what a client that returns then has to pull."""
    settings = {"rounds": ROUNDS, "transfer.preset": "compact", "strategy.server_momentum": 0.5}
    run = scripted(1, settings, megabytes=0.1)
    run.process, member = run.aggregator(), run.member("client-1")
    run.scorer()
    schema, tasks = run.manifest.tensors, [member.task()]
    (folder := tmp_path / "state").mkdir()

    def to(number):
        while tasks[-1].round <= number:
            member.push(tasks[-1].round)
            tasks.append(member.task())
        pulled = []

        def pull(artifact, of_round):
            pulled.append((pb.Artifact.Name(artifact).removeprefix("ARTIFACT_"), of_round))
            return member.pull(artifact, of_round)

        sha256 = tasks[-1].weights_sha256
        weights = weights_of(number, sha256, folder, pull, build(run.manifest.config, schema).codec)
        assert same_bits(weights, run.weights(number))
        assert hashlib.sha256(to_bytes(weights)).hexdigest() == sha256
        return pulled

    to.run, to.folder = run, folder
    return to


def test_a_returning_client_pulls_only_what_it_lacks(play):
    assert play(0) == [("WEIGHTS", 0)]
    assert play(1) == [("STEP", 1)]
    assert play(1) == []
    assert play(4) == [("STEP", 2), ("STEP", 3), ("STEP", 4)]
    assert play(21) == [("WEIGHTS", 21)]
    assert len(list(play.run.run.glob("checkpoints/*.step"))) == 16


def test_a_damaged_copy_or_step_costs_one_download(play):
    play(0)
    (copy,) = play.folder.iterdir()
    copy.write_bytes(copy.read_bytes()[:-4] + b"oops")
    assert play(1) == [("STEP", 1), ("WEIGHTS", 1)]

    stale = (play.folder / "weights-1").read_bytes()
    for number, damage in [(2, lambda path: path.write_bytes(b"oops")), (3, lambda p: p.unlink())]:
        play(number)
        (play.folder / f"weights-{number}").replace(play.folder / "weights-1").write_bytes(stale)
        damage(play.run.directory.step(2))
        assert play(number) == [("STEP", 2), ("WEIGHTS", number)]


def test_the_servers_moments_and_residual_are_made_again_if_damaged(play):
    play(3)
    play.run.process.kill()
    play.run.process.wait()
    carried = play.run.directory.server_state(3)
    content = carried.read_bytes()
    carried.write_bytes(content[:-4] + b"oops")

    play.run.aggregator()

    assert carried.read_bytes() == content
