"""What a release stored still opens. `run-1` is a run directory of format 1, less its keys."""

import shutil
from pathlib import Path

import pytest

import feddet
from feddet import files
from feddet.detectors.stored import load_detector
from feddet.runs.directory import RunDirectory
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


@pytest.mark.slow
def test_a_run_of_format_1_goes_on(tmp_path):
    run = RunDirectory(shutil.copytree(STORED, tmp_path / "run"))
    before = feddet.results(run.root)
    run.authority.write_bytes(Authority.create("stored").pem())
    for membership in run.clients.glob("*/member.json"):
        membership.unlink()  # so that each is given a new key
    after = feddet.run(out=run.root, set={"rounds": 3}, processes=1, quiet=True)
    assert (after.finished, after.rounds[:2], len(after.rounds)) == (True, before.rounds, 3)
    assert "lost its last round" not in (run.logs / "client-1.log").read_text()
