"""`feddet join`, with real training on each site's own folder."""

import shutil
import subprocess

import pytest

import feddet
from feddet.config.loading import validate
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_site
from feddet.data.scenes import generate
from feddet.detectors.device import pick_device, place
from feddet.detectors.evaluation import evaluate
from feddet.detectors.stored import load_detector
from tests.support.processes import TINY, Federation, command, wait_for

CLASSES = ["Truck", "Cyclist"]
SITES_ONLY = {"partition.clients": 0, "data.generated_scenes": None, "classes": CLASSES}

pytestmark = pytest.mark.slow


def join(federation, name, data, *options):
    with feddet.Admin(federation.run) as admin:
        token = admin.invite(name)
    state = federation.folder / f"{name}-state"
    return ("join", token, "--data", data, "--state", state, "--threads", 1, *options)


def test_sites_alone_train_and_their_pooled_score_is_the_central_one(tmp_path):
    folders = {"north": generate(120, 1), "south": generate(80, 2)}
    settings = {"participation.min_clients": 2, "train.epochs": 16, "train.image_size": 128}
    with Federation(tmp_path, SITES_ONLY | settings) as federation:
        aggregator = federation.aggregator()
        sites = [federation.start(n, *join(federation, n, data)) for n, data in folders.items()]

        assert [process.wait(240) for process in (*sites, aggregator)] == [0, 0, 0]

    last = federation.results().rounds[-1]
    assert last.examples == {"north": 120, "south": 80}
    config = validate(TINY | {"classes": CLASSES, "scoring.by": "sites"})
    holdouts = {name: plan_site(config, data, name)[0].holdout for name, data in folders.items()}
    detector = load_detector(federation.run, last.round)
    place(detector, pick_device())

    def centrally(samples):
        return evaluate(detector, CachedImages(samples, 128))[0].score(CLASSES, 0.25).map50

    assert last.score.map50 > 0.1
    assert last.score.map50 == pytest.approx(
        centrally(holdouts["north"] + holdouts["south"]), abs=0.005
    )
    for name, samples in holdouts.items():
        assert last.sites[name].map50 == pytest.approx(centrally(samples), abs=0.005)


def test_a_site_with_other_class_names_joins_mid_run_restarts_and_is_revoked(tmp_path):
    data = shutil.copytree(generate(8, 3), tmp_path / "data")
    names = (data / "data.yaml").read_text().replace("Truck", "lorry").replace("Cyclist", "bike")
    (data / "data.yaml").write_text(names)
    with Federation(tmp_path, {"rounds": 100_000, "strategy.name": "scaffold"}) as federation:
        federation.aggregator(), federation.client(), federation.evaluator()
        wait_for(lambda: federation.status().committed_rounds, "round 1")
        words = join(federation, "depot", data)

        def last_round():
            return next((m.last_round for m in federation.status().members if m.name == "depot"), 0)

        mismatched = command(*words)
        assert mismatched.returncode == 1
        assert "has none of the run's classes (Truck, Cyclist)" in mismatched.stderr

        half = command(*words, "--rename", "lorry=Truck")
        assert half.returncode == 1
        assert "--background bike" in half.stderr

        site = federation.start("depot", *words, "--rename", "lorry=Truck", "--background", "bike")
        assert wait_for(last_round, "the site's first round") > 1
        site.kill()
        site.wait()
        killed_after = last_round()
        site = federation.start("depot", *words[:2], *words[4:6])  # only the token and --state
        wait_for(lambda: last_round() > killed_after + 2, "the restarted site")
        assert federation.log("depot").count('so background: bike"') == 2

        with feddet.Admin(federation.run) as admin:
            admin.revoke("depot")
        assert site.wait(60) == 1
        assert "depot has been revoked" in federation.log("depot")
        wait_for(lambda: federation.status().committed_rounds > last_round() + 1, "later rounds")
    assert words[1] not in federation.log("depot") + federation.log("aggregator")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("name", ["root", "intermediate"])
def test_a_run_works_under_an_authority_that_openssl_made(tmp_path, name):
    for own, signer in [("root", ""), ("intermediate", "-CA root.crt -CAkey root.key")]:
        words = (
            f"req -x509 -newkey rsa:2048 -nodes -subj /CN={own} -keyout {own}.key -out {own}.crt"
        )
        subprocess.run(["openssl", *words.split(), *signer.split()], cwd=tmp_path, check=True)
    both = tmp_path / "authority.pem"
    both.write_text("".join((tmp_path / f"{name}.{part}").read_text() for part in ("crt", "key")))

    run = feddet.init(TINY | {"rounds": 1}, tmp_path / "run", authority=both, quiet=True)

    assert (run / "admin/authority.crt").read_text() == (tmp_path / f"{name}.crt").read_text()
    assert command("run", "--out", run, "--processes", 1, timeout=90).returncode == 0
