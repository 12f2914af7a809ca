"""float16, which is the default on a GPU that lacks bfloat16."""

from collections import ChainMap
from dataclasses import replace

import numpy as np
import pytest
import torch

from feddet.detectors.state import read_state, schema_of
from feddet.federation.build import dp_sgd
from feddet.privacy import randomness
from feddet.tensors.schema import Kind
from feddet.training.private import Lots
from feddet.training.trainer import Tally, Trainer
from tests.detectors import small_models
from tests.support.training import bench, same_bits
from tests.training.troubles import ALWAYS, troubled

HALF = {"train.precision": "float16"}
FEDSGD = {"strategy.name": "fedsgd", "train.steps": 1}


def trained(own, job=None, **troubles):
    with troubled(own, **troubles) as passes:
        update = own.train(job or own.job(), tally := Tally())
    return update, passes, tally


def statistics(own, update):
    return {name: update[name] for name in own.schema.shapes(Kind.BUFFER, Kind.VARIANCE)}


def test_one_overflow_halves_the_scale_which_then_grows_back():
    own = bench(HALF | {"train.steps": 103, "train.batch_size": 2, "train.image_size": 64})
    _, passes, tally = trained(own, backward=[1])

    assert [each.scale for each in passes] == [1024] * 2 + [512] * 100 + [1024] * 2
    assert tally.skipped == 0


def test_the_scale_and_its_growth_go_on_from_round_to_round():
    own = bench(HALF | FEDSGD)
    *_, first = trained(own, backward=[0])
    _, passes, second = trained(own, replace(own.job(2), state=first.state))

    assert [each.scale for each in passes] == [512]
    assert second.state.loss_scale.growth_tracker == 2


def test_a_round_resumes_at_its_scale():
    first, second = bench(HALF | {"train.steps": 3}), bench(HALF | {"train.steps": 3})
    with troubled(first, backward=[0]):
        next(first.trainer.train(first.job(), tally := Tally()))
    stored = Tally.model_validate_json(tally.model_dump_json())

    with troubled(second) as passes:
        second.train(second.job(), stored, first.trainer.snapshot())

    assert [each.scale for each in passes] == [512, 512]


def test_a_repeated_pass_counts_once_and_fedsgd_keeps_its_step():
    own = bench(HALF | FEDSGD)
    expected, *_ = trained(own)
    update, *_ = trained(own, backward=[0])

    assert same_bits(statistics(own, update), statistics(own, expected))
    for name, array in expected.items():
        np.testing.assert_allclose(update[name], array, atol=0.01 * abs(array).max())


@pytest.mark.parametrize("troubles", [{"forward": [0]}, {"backward": [0, 1]}], ids=str)
def test_a_step_that_float16_cannot_hold_is_taken_in_float32(troubles):
    update, passes, _ = trained(own := bench(HALF | FEDSGD), **troubles)

    assert same_bits(update, trained(bench(FEDSGD))[0])
    assert (passes[-1].precision, own.detector.precision) == (torch.float32, torch.float16)


@pytest.mark.parametrize("where", ["forward", "backward"])
@pytest.mark.parametrize(("precision", "tries"), [("float32", 1), ("bfloat16", 1), ("float16", 3)])
def test_a_batch_that_is_never_finite_leaves_no_trace(precision, tries, where):
    own = bench({"train.precision": precision, "train.steps": 2})
    tries = min(tries, 2) if where == "forward" else tries
    with troubled(own, **{where: range(tries)}) as passes:
        steps = own.trainer.train(own.job(), tally := Tally())
        next(steps)
        assert same_bits(read_state(own.detector, own.weights), own.weights)
        next(steps)

    assert (tally.skipped, passes[-1].scale) == (1, 1024 if precision == "float16" else 1)


def test_a_loss_that_is_not_finite_is_skipped_even_if_its_gradient_is():
    own = bench(FEDSGD)
    loss = own.detector.loss
    own.detector.loss = lambda *given: {"loss": sum(loss(*given).values()) + torch.nan}
    own.train(own.job(), tally := Tally())

    assert (tally.skipped, tally.mean_losses()) == (1, {})


@pytest.mark.parametrize(
    "name",
    [
        name if name == "yolov7-tiny" else pytest.param(name, marks=pytest.mark.slow)
        for name in small_models.RECIPES
    ],
)
def test_every_family_survives_outputs_that_are_not_finite(name, tmp_path):
    own = bench(FEDSGD | {"train.batch_size": 2, "train.image_size": 96})
    own.detector = small_models.create(name, tmp_path)
    schema = schema_of(own.detector)
    trainer = Trainer(own.detector, schema, own.config)
    job = own.job(weights=read_state(own.detector, schema.trained()))

    def update(**troubles):
        with troubled(own, **troubles):
            list(trainer.train(job, tally := Tally()))
        return dict(ChainMap(*trainer.result(job, tally)))

    expected = update()
    assert not any(array.any() for array in update(forward=ALWAYS).values())
    assert same_bits(update(), expected)
    own.detector.precision = torch.float16
    assert same_bits(update(forward=[0]), expected)


@pytest.mark.parametrize("troubles", [{"forward": [0]}, {"backward": [0]}, {"backward": [0, 1]}])
def test_under_privacy_an_images_overflow_changes_no_other_image_nor_the_bound(
    troubles, monkeypatch
):
    monkeypatch.setattr(randomness, "add_gaussian", lambda array, deviation: None)
    privacy = {"epsilon": 8, "delta": 1e-5, "clip_norm": 0.01, "sample_rate": 1}
    settings = {f"privacy.{key}": value for key, value in privacy.items()}
    own = bench(HALF | FEDSGD | settings | {"privacy.noise_multiplier": 2})

    def job(count):
        return own.job(
            batches=Lots(own.images.subset(range(count)), own.config, dp_sgd(own.config))
        )

    alone, *_ = trained(own, job(1), **troubles)
    _, passes, tally = trained(own, job(3), **troubles)

    norm = np.linalg.norm(np.concatenate([array.ravel() for array in alone.values()]))
    assert norm * own.config.train.images_per_step == pytest.approx(0.01, rel=1e-4)
    assert [(each.precision, each.scale) for each in passes[-2:]] == [(torch.float16, 1024)] * 2
    assert tally.state == Tally().state


def test_objects_are_found_in_float32_where_float16_overflows(tmp_path):
    detector = small_models.create("yolov7-tiny", tmp_path)
    detector.network.eval()
    images, _ = small_models.batch(list(small_models.scenes())[:1])
    with torch.no_grad():
        next(detector.network.parameters()).mul_(1e6)
        expected = detector.detect(images, 0)
        detector.precision = torch.float16
        torch.testing.assert_close(detector.detect(images, 0), expected)
    assert len(expected[0])
