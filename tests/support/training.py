"""A trainer in this process, on generated scenes."""

from types import SimpleNamespace

import pytest
import torch

from feddet.config.loading import validate
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_data
from feddet.detectors import registry
from feddet.detectors.device import place
from feddet.detectors.state import read_state, schema_of
from feddet.federation.build import build
from feddet.federation.strategies.base import LocalResult
from feddet.training.batches import Batches
from feddet.training.trainer import Job, Tally, Trainer
from tests.support.processes import TINY

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)]


def bench(settings=None, device="cpu"):
    config = validate(
        TINY | {"strategy.name": "fedavg", "train.precision": "float32"} | (settings or {})
    )
    plan = plan_data(config)
    torch.manual_seed(0)
    detector = registry.create(config.model.name, "none", plan.classes, config.train.image_size)
    schema = schema_of(detector, config.model.freeze)
    place(detector, torch.device(device), config.train.precision)
    images = CachedImages(plan.shares["truck"].train, config.train.image_size)
    batches, trainer = Batches(images, config, "truck"), Trainer(detector, schema, config)
    weights = read_state(detector, schema.trained())

    strategy, problems = build(config, schema).strategy, []

    def job(number=1, weights=weights, correction=None, moments=None, batches=batches):
        asked = SimpleNamespace(
            solve=lambda problem: problems.append(problem) or LocalResult({}, {})
        )
        strategy.client_update(asked, weights, correction or {}, {})
        return Job(number, batches, problems.pop(), moments or {})

    def payload(job, tally):
        solved = SimpleNamespace(solve=lambda _: trainer.result(job, tally))
        update, _ = strategy.client_update(solved, job.problem.weights, {}, {})
        return {**update.delta, **update.extra}

    def train(job, tally=None, snapshot=None):
        tally = tally or Tally()
        list(trainer.train(job, tally, snapshot))
        return payload(job, tally)

    return SimpleNamespace(**locals())


def same_bits(first, second):
    return first.keys() == second.keys() and all(
        first[name].tobytes() == second[name].tobytes() for name in first
    )
