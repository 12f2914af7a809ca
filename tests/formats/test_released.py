"""What a release stored still opens.

`run-1` and `run-2` are run directories of those formats, less their keys. `run-1` is finished.
`run-2` was killed in round 3 of SCAFFOLD under a lossy preset, with one of its two updates in.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import feddet
from feddet import files
from feddet.detectors.stored import load_detector
from feddet.runs.directory import RunDirectory
from feddet.tensors.files import TensorFile
from feddet.wire.certificates import Authority
from feddet.wire.home import Home
from feddet_client.state.store import StateStore

STORED = Path(__file__).parent / "run-1"


def test_a_run_of_format_1_is_read_whole_and_left_as_it_is(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    results = feddet.results(run)
    assert results.weights_sha256 == files.sha256_of(run / "checkpoints/round-0002.safetensors")
    assert (results.finished, results.epsilon) == (True, {})
    assert [(r.clients, r.left_out) for r in results.rounds] == [(["cyclist", "truck"], [])] * 2
    assert load_detector(run).architecture.classes == ["Truck", "Cyclist"]
    assert "Protection" not in feddet.write_report(run, out=tmp_path / "report").read_text()
    for name in ("run.json", "history.sqlite"):
        assert (run / name).read_bytes() == (STORED / name).read_bytes()

    home = Home(run / "clients/truck")
    assert (home.membership().name, home.membership().unlabelled) == ("truck", False)
    sha256 = files.sha256_of(RunDirectory(run).update(2, "truck"))
    assert StateStore(home.state).load(sha256, 3).moments


def with_new_keys(stored, folder):
    run = RunDirectory(shutil.copytree(stored, folder))
    run.authority.write_bytes(Authority.create("stored").pem())
    for membership in run.clients.glob("*/member.json"):
        membership.unlink()
    return run


@pytest.mark.slow
def test_a_run_of_format_1_goes_on(tmp_path):
    run = with_new_keys(STORED, tmp_path / "run")
    before = feddet.results(run.root)
    after = feddet.run(out=run.root, set={"rounds": 3}, processes=1, quiet=True)
    assert (after.finished, after.rounds[:2], len(after.rounds)) == (True, before.rounds, 3)
    assert "lost its last round" not in (run.logs / "client-1.log").read_text()


def test_a_clients_state_of_format_1_is_read_whole():
    run = RunDirectory(STORED.with_name("run-2"))
    folder = Home(run.clients / "client-1").state
    state = StateStore(folder).load(files.sha256_of(run.update(2, "client-1")), 3)
    parts = state.moments, state.pseudo_labels, state.stages.codec, state.stages.strategy
    assert all(parts)
    assert sum(map(len, parts)) == len(dict(TensorFile(*folder.glob("round-2.*"))))


@pytest.mark.slow
def test_a_run_of_format_2_that_was_killed_mid_round_ends_as_an_undisturbed_one(tmp_path):
    run = with_new_keys(STORED.with_name("run-2"), tmp_path / "run")
    calm = RunDirectory(tmp_path / "calm")
    assert feddet.run(out=run.root, processes=1, quiet=True).finished
    feddet.run(run.root / "config.yaml", calm.root, processes=1, quiet=True)
    # Not to the byte, since the first rounds were trained on whatever CPU made the files.
    start, ours, theirs = (
        np.concatenate([array.ravel() for _, array in TensorFile(path)])
        for path in (
            STORED.with_name("run-2") / "checkpoints/round-0002.safetensors",
            run.checkpoint(4),
            calm.checkpoint(4),
        )
    )
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs - start)
    assert "lost its last round" not in (run.logs / "client-1.log").read_text()
