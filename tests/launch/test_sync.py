"""The default method, with real processes: local and invited sites, masks, drops and bad sites."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file
from scipy import stats

import feddet
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_data
from feddet.data.scenes import generate
from feddet.detectors.stored import load_detector
from feddet.detectors.ultralytics.library import contained
from feddet.runs.directory import RunDirectory
from tests.edge.test_join import CLASSES, SITES_ONLY, join
from tests.support.processes import TINY, Federation, command, set_options, wait_for

pytestmark = pytest.mark.slow

MUON = {"train.optimizer": "muon", "train.lr": 0.005, "train.batch_size": 32}
THREE = MUON | {"partition.scheme": "iid", "partition.clients": 3, "data.generated_scenes": 150}
# An aggregator that also writes down each term that it receives.
CURIOUS = """
import itertools, pathlib, sys
from feddet.cli import main
from feddet_aggregator.lifecycle.cohort import OpenSum
folder, add, count = pathlib.Path(sys.argv.pop(1)), OpenSum.add, itertools.count()
def noted(self, name, answer):
    assert not answer.losses
    (folder / f"term-{next(count):03}").write_bytes(answer.payload)
    return add(self, name, answer)
OpenSum.add = noted
main()
"""


def is_noise(row):
    return stats.chisquare(np.bincount(row.view(np.uint8), minlength=256)).pvalue > 1e-7


def test_invited_sites_send_only_noise_and_end_as_their_local_pilot_does(tmp_path):
    data = tmp_path / "data"
    for seed, name in enumerate(["north", "south"]):
        shutil.copytree(generate(64, seed), data / name)
    common = MUON | {"classes": CLASSES, "rounds": 4, "scoring.by": "sites"}
    local = {"partition.scheme": "folders", "data.generated_scenes": None}
    pilot = feddet.run(TINY | common | local, tmp_path / "pilot", data=data, quiet=True)

    with Federation(tmp_path, SITES_ONLY | common | {"partition.scheme": "iid"}) as federation:
        words = ["-c", CURIOUS, tmp_path, "aggregator", federation.run, "--listen"]
        aggregator = subprocess.Popen(
            [sys.executable, *words, federation.address], stdout=subprocess.PIPE
        )
        federation.enter_context(aggregator)
        federation.callback(aggregator.kill)
        assert aggregator.stdout.readline()
        north = federation.start("north", *join(federation, "north", data / "north"))
        wait_for(lambda: any(member.examples for member in federation.status().members))
        assert federation.status().lacks_clients  # a sum of one would be its own gradient
        south = federation.start("south", *join(federation, "south", data / "south"))
        assert [process.wait(120) for process in (north, south, aggregator)] == [0, 0, 0]

    results = federation.results()
    assert results.weights_sha256 == pilot.weights_sha256
    assert [each.score for each in results.rounds] == [each.score for each in pilot.rounds]
    chosen = (RunDirectory(tmp_path / run).read_manifest().config for run in ("pilot", "run"))
    assert len({config.train.augment for config in chosen}) == 1
    terms = [load_file(path)["term"] for path in sorted(tmp_path.glob("term-*"))]
    assert len(terms) == 2 * (1 + 4 * 2)  # the census, and two steps in each round
    assert all(map(is_noise, terms))
    assert not any(is_noise(a + b) for a, b in zip(terms[::2], terms[1::2], strict=True))
    assert not list((federation.run / "updates").iterdir())


def test_it_learns_and_ends_on_the_same_weights_with_masks_and_in_one_process(tmp_path):
    settings = TINY | THREE | {"rounds": 4, "train.epochs": 8, "train.image_size": 128}
    plain = feddet.run(settings, tmp_path / "plain", processes=3, quiet=True)
    masks = {"privacy.secure_aggregation": True}
    masked = feddet.run(settings | masks, tmp_path / "masked", processes=1, quiet=True)
    assert plain.best_score.map50 > 0.1
    assert masked.weights_sha256 == plain.weights_sha256
    assert all(plain.rounds[0].losses.values())
    assert not any(masked.rounds[0].losses.values())


@torch.no_grad()
def test_a_yolo_exports_as_a_stock_network_that_can_train_on_with_live_batchnorm(tmp_path):
    settings = TINY | {"model.name": "yolov8n", "rounds": 1, "train.steps": 30, "train.warmup": 0}
    feddet.run(settings | {"scoring.by": "sites"}, run := tmp_path / "run", processes=1, quiet=True)
    ours = load_detector(run)
    with contained():
        from ultralytics import YOLO

        stock = YOLO(feddet.export(run, out=tmp_path / "model.pt")).model.float()
    config = RunDirectory(run).read_manifest().config
    pixels = CachedImages(plan_data(config).examples, 64).pixels
    images = torch.from_numpy(np.stack([each[:32] for each in pixels])).permute(0, 3, 1, 2) / 255
    images = torch.nn.functional.pad(images, (0, 0, 0, 32 - images.shape[2]), value=114 / 255)

    def early_features(network):
        return network.model[:5](images)

    wanted = early_features(ours.network.eval())
    np.testing.assert_allclose(
        stock.eval()(images)[0][:, 4:].mT, ours.candidates(images)[1], atol=1e-4
    )
    errors = [
        (early_features(n.train()) - wanted).std() / wanted.std() for n in (stock, ours.network)
    ]
    assert errors[0] < 0.05 < 0.3 < errors[1]


def test_a_site_whose_loss_is_nan_is_named_in_spite_of_the_masks(tmp_path):
    settings = set_options(TINY | {"privacy.secure_aggregation": True})
    environment = os.environ | {"TINY_BROKEN_LABEL": "1"}
    done = command(
        "run", "--out", tmp_path / "run", "--data", generate(24, 0), *settings, env=environment
    )
    assert done.returncode == 1
    assert "cyclist: training diverged in round 1" in done.stderr


def test_a_quorum_goes_on_without_a_stuck_site_and_takes_it_back(tmp_path):
    rules = {"participation": {"quorum": 2, "deadline_s": 3}, "privacy.secure_aggregation": True}
    with Federation(
        tmp_path, THREE | rules | {"rounds": 1000, "scoring.every": 1000}
    ) as federation:
        federation.aggregator()
        clients = [federation.client(f"client-{n}", f"client-{n}") for n in (1, 2, 3)]

        def latest_has(count):
            return wait_for(
                lambda: any(len(r.clients) == count for r in federation.results().rounds[-1:])
            )

        latest_has(3)
        clients[2].send_signal(signal.SIGSTOP)
        latest_has(2)
        stopped_at = len(federation.results().rounds)
        wait_for(lambda: len(federation.results().rounds) > stopped_at + 3)
        assert max(each.seconds for each in federation.results().rounds[stopped_at:]) < 3
        clients[2].send_signal(signal.SIGCONT)
        latest_has(3)


def test_a_slow_site_joins_late_and_does_not_set_the_pace(tmp_path):
    slow_s, settings = 0.05, {"rounds": 1000, "scoring.every": 1000, "train.batch_size": 8}
    settings["train.accumulate"] = 1
    with Federation(tmp_path, THREE | settings) as federation:
        federation.aggregator()
        federation.client()
        wait_for(lambda: federation.results().rounds)
        environment = os.environ | {"TINY_SECONDS_PER_IMAGE": str(slow_s)}
        federation.start("slow", *join(federation, "slow", generate(100, 5)), env=environment)
        federation.start("fast", *join(federation, "fast", generate(100, 6)))

        def its_rounds():
            return [each for each in federation.results().rounds if len(each.clients) == 5]

        wait_for(lambda: len(its_rounds()) >= 2)
        assert its_rounds()[-1].train_seconds["slow"] < 100 * slow_s / 3
        assert not any(its_rounds()[-1].losses.values())  # since it came, the sums are masked


def test_the_gate_rolls_a_whole_round_back_and_a_rule_says_that_it_opens_the_sum(tmp_path):
    settings = TINY | THREE | {"rounds": 4, "train.epochs": 8, "train.image_size": 128}
    first = tmp_path / "first"
    done = command(
        "run",
        "--out",
        first,
        "--data",
        generate(150, 0),
        *set_options(settings | {"defence.rule": "median"}),
    )
    assert "secure aggregation: off, since a robust rule must see each update" in done.stderr
    assert feddet.results(first).best_score.map50 > 0.05

    wrecking = {"model.weights": str(first), "train.lr": 3, "rounds": 2, "train.epochs": 1}
    gate = {"defence": {"gate": True, "tolerance": 0.02}, "privacy.secure_aggregation": True}
    results = feddet.run(settings | wrecking | gate, run := tmp_path / "second", quiet=True)
    assert [each.left_out for each in results.rounds] == [each.clients for each in results.rounds]
    assert results.rounds[-1].score.map50 == results.initial.map50
    checkpoints = {RunDirectory(run).checkpoint(number).read_bytes() for number in (1, 2)}
    assert len(checkpoints) == 1


def test_a_timm_backbone_trains_frozen_gains_a_class_and_exports(tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), file := tmp_path / "own.safetensors")
    model = {"name": "yolov8n", "backbone": "test_resnet", "weights": file, "freeze": "backbone"}
    common = {"rounds": 1, "data.generated_scenes": 64, "train.image_size": 64}
    first, second = tmp_path / "first", tmp_path / "second"
    feddet.run(common | {"model": model, "classes": ["Cyclist"]}, first, processes=1, quiet=True)
    stem = load_detector(first).network.model[0].timm.bn1.weight
    assert stem.tolist() == load_file(file)["bn1.weight"].tolist()

    feddet.init(common | {"model.weights": first, "classes": CLASSES}, second, quiet=True)
    config, images = RunDirectory(second).read_manifest().config, torch.rand(1, 3, 64, 64)
    assert (config.model.backbone, config.train.backbone_lr_factor) == ("test_resnet", 1)
    before, after = (load_detector(run).candidates(images)[1] for run in (first, second))
    torch.testing.assert_close(after[..., 1:], before)

    with pytest.raises(feddet.FeddetError, match="--format onnx"):
        feddet.export(first, out=tmp_path / "model.pt")
    assert feddet.export(first, "onnx", tmp_path / "model.onnx").exists()  # which checks it
