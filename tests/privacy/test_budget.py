"""The budget and what is withheld, with real clients."""

import numpy as np
import pytest

import feddet
from feddet import FeddetError
from feddet.config.loading import validate
from feddet.federation.build import accountant
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.members import Members
from feddet.tensors.files import TensorFile
from feddet.tensors.schema import Kind
from feddet.wire.home import Home
from feddet_client.state.ledger import Ledger
from tests.support.processes import TINY, Federation, command, wait_for
from tests.support.scripted import scrape

PRIVATE = {"privacy.epsilon": 4, "privacy.delta": 1e-5}


@pytest.mark.slow
def test_a_resent_round_is_free_and_a_retrained_one_shortens_the_run(tmp_path):
    with Federation(tmp_path, PRIVATE | {"participation.min_clients": 2}) as federation:
        run = RunDirectory(federation.run)
        config, home = run.read_manifest().config, Home(run.clients / "truck")

        def push_round_one():
            run.update(1, "truck").unlink(missing_ok=True)  # so that it is asked for again
            aggregator = federation.aggregator("--metrics", "127.0.0.1:0")
            client = federation.client("truck")
            wait_for(lambda: federation.status().waiting_for == ["cyclist"])
            spent = scrape(aggregator, "feddet_client_epsilon")
            assert scrape(aggregator, "feddet_epsilon_budget") == {(): 4}
            (status,) = [m for m in federation.status().members if m.name == "truck"]
            assert (status.examples, status.progress.ByteSize()) == (1, 0)
            for process in (client, aggregator):
                process.kill(), process.wait()
            return run.update(1, "truck").read_bytes(), spent[("truck",)]

        first, spent = push_round_one()
        assert spent == accountant(config).epsilon_of(1)
        assert push_round_one() == (first, spent)
        for path in [home.ledger_file, *home.state.iterdir()]:
            path.unlink()
        again, spent = push_round_one()
        assert (again != first, spent) == (True, accountant(config).epsilon_of(2))

    done = command("run", "--out", run.root, "--processes", 1)
    assert "stopped after round 2: the privacy budget is used up" in done.stderr
    results = feddet.results(run.root)
    assert (results.finished, len(results.rounds)) == (True, 2)
    assert results.epsilon == {
        "truck": accountant(config).epsilon_of(3),
        "cyclist": accountant(config).epsilon_of(2),
    }
    assert 3.98 < results.epsilon["truck"] <= 4
    page = feddet.write_report(run.root, out=tmp_path / "report").read_text()
    assert f"<td>{results.epsilon['truck']:.3f}</td><td>100%</td>" in page

    extended = command("run", "--out", run.root, "--processes", 1, "--set", "rounds=9")
    assert (extended.returncode, feddet.results(run.root)) == (0, results)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["image", "client"])
def test_the_aggregator_stores_nothing_of_a_site_but_noisy_parameters(tmp_path, unit):
    settings = TINY | PRIVATE | {"partition.scheme": "iid", "partition.clients": 3, "rounds": 2}
    settings |= {"privacy.unit": unit}
    results = feddet.run(settings, tmp_path / "run", processes=1, quiet=True)
    run = RunDirectory(tmp_path / "run")
    for each in results.rounds:
        assert (len(each.clients), each.sites) == (3, {})
        assert {*each.examples.values(), *each.train_seconds.values()} == {1, 0}
        assert not any(each.losses.values())
    with database.connect(run) as connection:
        assert {(m.examples, m.class_boxes) for m in Members(connection).roster()} == {(1, ())}

    manifest = run.read_manifest()
    before, after = (dict(TensorFile(run.checkpoint(number))) for number in (1, 2))
    for name in manifest.tensors.shapes(Kind.BUFFER, Kind.VARIANCE):
        assert (before[name] == after[name]).all()
    if unit == "client":  # three add a third of the variance each, to a mean of three
        steps = [(after[n] - before[n]).ravel() for n in manifest.tensors.shapes(Kind.PARAMETER)]
        assert np.concatenate(steps).std() == pytest.approx(
            manifest.config.privacy.sigma / 3, rel=0.05
        )


@pytest.mark.parametrize(
    "later", [{}, PRIVATE | {"privacy.epsilon": 5}, PRIVATE | {"train.steps": 2}]
)
def test_a_site_refuses_a_run_whose_terms_have_changed(tmp_path, later):
    Ledger(Home(tmp_path), validate(PRIVATE)).raise_to(2)
    assert Ledger(Home(tmp_path), validate(PRIVATE | {"rounds": 99})).releases == 2
    with pytest.raises(FeddetError, match="privacy settings are not those"):
        Ledger(Home(tmp_path), validate(later))
