"""A site that shares its process with others trains, and fails, as it would alone."""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from feddet.detectors.evaluation import evaluate
from feddet.detectors.state import schema_of
from feddet.errors import FeddetError
from feddet.training.batches import Batches
from feddet.training.trainer import Tally, Trainer
from tests.support.processes import Federation, wait_for
from tests.support.training import bench, same_bits
from tests.training.troubles import ALWAYS, troubled

NEIGHBOURS = {
    "overflows": {"backward": [0, 2, 3]},
    "is never finite": {"forward": ALWAYS},
    "lacks memory": {"memory": ALWAYS, "images_that_fit": 1},
    "is interrupted": {"memory": [1], "error": FeddetError("between two passes of a step")},
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("strategy", ["fedsgd", "fedprox", "scaffold"])
def test_an_update_has_the_same_bytes_after_a_troubled_neighbour(strategy, precision, neighbour):
    settings = {"strategy.name": strategy, "train.precision": precision, "train.accumulate": 2}
    settings |= {"train.steps": 1 if strategy == "fedsgd" else 2, "train.freeze_batchnorm_from": 3}
    alone, hosted = bench(settings), bench(settings)
    other = {name: array + np.float32(0.1) for name, array in hosted.weights.items()}
    batches = Batches(hosted.images, hosted.config, "neighbour", left_out=[0])
    with troubled(hosted, **NEIGHBOURS[neighbour]), suppress(FeddetError):
        hosted.train(replace(hosted.job(3, other, correction=other), batches=batches))
    evaluate(hosted.detector, hosted.images)

    with troubled(alone) as expected, troubled(hosted) as passes:
        assert same_bits(hosted.train(hosted.job()), alone.train(alone.job()))
    assert passes == expected


class Restless(nn.Module):
    """A plug-in's layer, with a counter of its own and every source of randomness."""

    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return x * (self.calls + random.random() + np.random.random() + torch.rand(()))


def test_a_detectors_own_buffers_and_random_numbers_do_not_pass_between_sites():
    own = bench()
    own.detector.network[-2] = Restless()
    trainer = Trainer(own.detector, schema_of(own.detector), own.config)

    def update(job):
        list(trainer.train(job, tally := Tally()))
        return trainer.result(job, tally).delta

    assert same_bits(update(own.job()), update(own.job()))


def test_a_neighbours_skipped_steps_do_not_count_against_a_site():
    own = bench({"train.steps": 19})
    with troubled(own, forward=ALWAYS):
        list(own.trainer.train(own.job(), Tally()))

    with troubled(own, backward=[0]):
        own.train(own.job(), tally := Tally())

    assert (tally.steps, tally.skipped) == (19, 1)


BROKEN = {"strategy.name": "fedsgd", "rounds": 30, "scoring.by": "sites", "scoring.every": 30}


@pytest.mark.slow
def test_a_site_that_is_never_finite_is_named_in_a_shared_process_across_a_restart(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TINY_BROKEN_LABEL", "0")
    with Federation(tmp_path, BROKEN | {"rounds": 12}) as federation:
        aggregator = federation.aggregator()
        assert (federation.client().wait(90), aggregator.wait(60)) == (0, 0)
    with Federation(tmp_path, BROKEN) as federation:
        federation.aggregator()

        assert federation.client().wait(90) == 1
        assert "error: truck: training diverged in round 20" in federation.log("client")
        assert [member.name for member in federation.status().members if member.problem] == [
            "truck"
        ]


@pytest.mark.slow
def test_under_a_quorum_its_neighbour_goes_on_without_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_BROKEN_LABEL", "0")
    quorum = {"participation.quorum": 1, "participation.deadline_s": 600}
    with Federation(tmp_path, BROKEN | quorum) as federation:
        federation.aggregator()
        federation.client()
        wait_for(lambda: federation.results().finished, "the end of the run")

        clients = [each.clients for each in federation.results().rounds]
        assert clients == [["cyclist", "truck"]] * 19 + [["cyclist"]] * 11


@pytest.mark.slow
def test_the_loss_scale_is_stored_with_a_sites_state(tmp_path):
    from feddet_client.state.store import StateStore

    with Federation(tmp_path, BROKEN | {"rounds": 3, "train.precision": "float16"}) as federation:
        federation.aggregator()
        assert federation.client().wait(90) == 0

    [last] = federation.run.glob("clients/truck/state/round-3.*.carried")
    state = StateStore(last.parent).load(last.suffixes[0][1:], 4).trainer
    assert state.loss_scale.growth_tracker == 3
    assert "running on the CPU in float16, with 1 thread" in federation.log("client")
