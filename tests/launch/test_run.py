"""`feddet run` and `feddet.run`, with real services."""

import json
import signal
import subprocess

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import feddet
from feddet import files
from tests.support.processes import FEDDET, TINY, command, set_options, wait_for

SETTINGS = TINY | {"strategy.name": "scaffold", "scoring.clients": True, "rounds": 4}
LONG = TINY | {"rounds": 60}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished") / "run"
    return run, feddet.run(SETTINGS, run, quiet=True)


def test_results_have_the_documented_json(finished):
    run, results = finished
    printed = json.loads(command("results", run, "--json").stdout)

    assert printed == json.loads(results.model_dump_json())
    assert printed["weights_sha256"] == files.sha256_of(run / "checkpoints/round-0004.safetensors")
    assert [each["round"] for each in printed["rounds"]] == [1, 2, 3, 4]
    for each in printed["rounds"]:
        assert each["clients"] == list(each["local"]) == ["cyclist", "truck"]
        assert each["seconds"] > 0
        for score in (each["global"], *each["local"].values()):
            assert {"map50", "map50_95", "classes"} <= score.keys()
            assert {"ap50", "precision", "recall", "f1"} <= score["classes"]["Truck"].keys()


def test_bytes_up_are_the_sizes_of_the_updates(finished):
    run, results = finished

    assert results.rounds[-1].bytes_up == sum(p.stat().st_size for p in run.glob("updates/*4.*"))


def test_the_checkpoint_is_the_mean_of_the_clients_models(finished):
    run, _ = finished
    before, after = (load_file(run / f"checkpoints/round-000{n}.safetensors") for n in (3, 4))
    deltas = [load_file(path) for path in run.glob("updates/round-0004.*")]

    assert len(deltas) == 2
    for name, array in after.items():
        mean = np.mean([before[name] + delta[name] for delta in deltas], axis=0)
        np.testing.assert_allclose(array, mean, atol=1e-6)
        assert (array != before[name]).any()


def test_a_finished_run_prints_its_table_and_picture_again(finished):
    run, results = finished
    again = command("run", "--out", run)

    assert again.returncode == 0
    assert all(text in again.stdout for text in ("truck client", "global", results.weights_sha256))
    assert (run / "scene.png").read_bytes().startswith(b"\x89PNG")


def test_the_same_seed_gives_the_same_weights_in_any_number_of_processes(finished, tmp_path):
    again = feddet.run(SETTINGS, tmp_path / "run", processes=1, quiet=True)

    assert again.weights_sha256 == finished[1].weights_sha256


@pytest.mark.slow
def test_fedsgd_with_a_length_in_epochs_scores_some_rounds_and_can_be_extended(tmp_path):
    settings = {key: value for key, value in TINY.items() if key != "rounds"}
    settings |= {
        "strategy.name": "fedsgd",
        "epochs": 12,
        "train.optimizer": "muon",
        "scoring.every": 16,
    }

    short = feddet.run(settings, tmp_path, quiet=True)
    longer = command("run", "--out", tmp_path, "--set", "epochs=16")

    assert len(short.rounds) == 12 * 24 // 8
    assert [each.round for each in short.rounds if each.score] == [16, 32, 36]
    losses = [sum(each.losses["truck"].values()) for each in short.rounds]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])
    assert longer.returncode == 0, longer.stderr
    assert "37-48" in command("results", tmp_path).stdout


@pytest.mark.slow
def test_another_seed_gives_other_weights(finished, tmp_path):
    other = feddet.run(SETTINGS, tmp_path / "run", set={"seed": 1}, quiet=True)

    assert other.weights_sha256 != finished[1].weights_sha256


def test_a_new_run_can_start_from_a_checkpoint(finished, tmp_path):
    checkpoint = finished[0] / "checkpoints/round-0003.safetensors"
    run = feddet.init(SETTINGS, tmp_path / "run", set={"model.weights": checkpoint}, quiet=True)

    assert feddet.results(run).weights_sha256 == files.sha256_of(checkpoint)


@pytest.mark.slow
def test_one_client_is_the_centralized_baseline_and_more_rounds_extend_it(tmp_path):
    first = feddet.run(TINY, tmp_path / "run", set={"partition.clients": 1}, quiet=True)
    longer = feddet.run(out=tmp_path / "run", set={"rounds": 5}, quiet=True)

    assert list(first.rounds[0].examples.values()) == [TINY["data.generated_scenes"]]
    assert longer.finished
    assert (len(longer.rounds), longer.rounds[:3]) == (5, first.rounds)


@pytest.fixture
def under_way(tmp_path):
    """`feddet run` once it has committed a round, with its services by command."""
    words = [
        *FEDDET,
        "run",
        "--out",
        tmp_path / "run",
        *set_options(LONG | {"scoring.clients": False}),
    ]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as parent:
        wait_for(lambda: (tmp_path / "run/checkpoints/round-0002.safetensors").exists())
        children = psutil.Process(parent.pid).children()
        yield parent, children
        parent.kill()


def have_ended(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


@pytest.mark.slow
def test_ctrl_c_stops_every_service_and_the_run_continues_to_the_same_weights(under_way, tmp_path):
    parent, children = under_way
    parent.send_signal(signal.SIGINT)
    _, errors = parent.communicate(timeout=60)

    assert (parent.returncode, have_ended(children)) == (130, True)
    assert "the same command continues" in errors
    assert "Traceback" not in errors
    assert not feddet.results(tmp_path / "run").finished
    continued = feddet.run(out=tmp_path / "run", quiet=True)
    stored = tmp_path / "run/config.yaml"
    assert continued.weights_sha256 == feddet.run(stored, tmp_path / "whole").weights_sha256


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (signal.SIGKILL, "was killed by SIGKILL"),
        pytest.param(signal.SIGTERM, "was stopped", marks=pytest.mark.slow),
    ],
)
def test_a_service_that_dies_ends_the_run_with_its_cause(under_way, how, cause):
    parent, children = under_way
    next(child for child in children if "evaluator" in child.cmdline()).send_signal(how)
    _, errors = parent.communicate(timeout=60)

    assert (parent.returncode, have_ended(children)) == (1, True)
    assert f"error: evaluator {cause}" in errors


@pytest.mark.slow
def test_services_listen_on_loopback_and_do_not_outlive_a_killed_parent(under_way):
    parent, children = under_way
    sockets = [s for child in children for s in child.net_connections() if s.status == "LISTEN"]
    parent.kill()

    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}
    assert wait_for(lambda: have_ended(children))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.lr": 1e30, "train.steps": 30}, "training diverged in round 1"),
        ({"train.device": "cuda"}, "a GPU was asked for"),
    ],
)
def test_a_services_own_error_is_passed_on(tmp_path, monkeypatch, settings, cause):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    with pytest.raises(feddet.FeddetError, match=cause):
        feddet.run(TINY | settings, tmp_path / "run", quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roboflow-yolo", "labelimg-voc"])
def test_exported_folders_train_with_one_command(shared_data, tmp_path, name):
    small = {"model.weights": "none", "rounds": 1, "train.image_size": 64}
    done = command("run", "--data", shared_data(name), "--json", *set_options(small), cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["finished"]
    assert (tmp_path / "runs" / name / "scene.png").exists()


def test_predict_uses_the_confidence_of_the_rounds_score(finished):
    run, results = finished

    prediction = feddet.predict(run, run / "scene.png", round=3)

    assert prediction.confidence == results.rounds[2].score.confidence
