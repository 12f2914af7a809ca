"""Making a finished run longer loses none of what it had."""

import pytest

import feddet
from feddet import files
from feddet.runs.directory import RunDirectory
from tests.support.processes import TINY, command

FEDSGD = TINY | {"strategy.name": "fedsgd", "rounds": 4, "keep_checkpoints": 2}


def train(root, **changes):
    return feddet.run(FEDSGD, root, set=changes, processes=1, quiet=True)


@pytest.mark.slow
def test_lost_moments_are_made_again_and_every_finished_model_stays(tmp_path):
    run = RunDirectory(tmp_path / "run")
    first = train(run.root)
    run.server_state(4).unlink()
    second = train(run.root, rounds=8)
    run.checkpoint(8).unlink()  # it was trained at the rates of a run of 8 rounds
    train(run.root, rounds=12)
    assert files.sha256_of(run.checkpoint(4)) == first.weights_sha256
    assert files.sha256_of(run.checkpoint(8)) == second.weights_sha256
    assert run.checkpoint(first.best_round).exists()
    assert not run.checkpoint(10).exists() or feddet.results(run.root).best_round == 10


def test_a_run_is_not_shortened(tmp_path):
    feddet.init(FEDSGD, tmp_path / "run", quiet=True)
    refusal = command("run", "--out", tmp_path / "run", "--set", "rounds=2")
    assert refusal.returncode == 1
    assert "a run cannot be shortened" in refusal.stderr


def test_an_extension_that_has_trained_nothing_can_be_taken_back(tmp_path):
    run = RunDirectory(feddet.init(FEDSGD, tmp_path / "run", quiet=True))
    before = run.read_manifest()
    for rounds in (12, 12, 8):
        feddet.init(out=run.root, set={"rounds": rounds}, quiet=True)
        assert (run.read_manifest().config.rounds, len(run.read_manifest().extensions)) == (
            rounds,
            1,
        )
    feddet.init(out=run.root, set={"rounds": 4}, quiet=True)
    assert run.read_manifest() == before
