from dataclasses import replace

import numpy as np
import pytest

from feddet.detectors.state import read_state
from feddet.tensors.schema import Kind
from feddet.training.trainer import Diverged, Tally
from tests.support.training import DEVICES, bench, same_bits

FROZEN_STATISTICS = {"train.freeze_batchnorm_from": 1}


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "scaffold"])
def test_a_round_resumed_in_a_new_trainer_ends_on_the_same_bits(strategy):
    settings = {"strategy.name": strategy, "train.steps": 5}
    whole, first, second = bench(settings), bench(settings), bench(settings)
    correction = {name: array / 100 for name, array in whole.weights.items()}
    tally = Tally()
    steps = first.trainer.train(first.job(2, correction=correction), tally)
    next(steps), next(steps)

    resumed = second.train(second.job(2, correction=correction), tally, first.trainer.snapshot())

    assert tally.steps == 5
    assert same_bits(resumed, whole.train(whole.job(2, correction=correction)))


def test_a_shared_trainer_carries_nothing_from_one_partition_to_the_next():
    used, fresh = bench(), bench()
    used.train(used.job(3))

    assert same_bits(used.train(used.job(1)), fresh.train(fresh.job(1)))


def test_kept_moments_make_two_rounds_of_one_client_the_same_as_one_long_round():
    short, long = bench({"rounds": 2, "train.steps": 3}), bench({"rounds": 1, "train.steps": 6})
    short.train(short.job(1))
    halfway = read_state(short.detector, short.weights)
    short.train(short.job(2, halfway, moments=short.trainer.optimizer.moments()))
    long.train(long.job(1))

    assert same_bits(*(read_state(each.detector, each.weights) for each in (short, long)))


@pytest.mark.parametrize(("freeze", "first_trained"), [("backbone", "6."), ("all-but-head", "13.")])
def test_frozen_layers_and_their_statistics_neither_change_nor_are_sent(freeze, first_trained):
    own = bench({"model.freeze": freeze})
    frozen = [name for name in own.schema.shapes(Kind.FIXED) if "num_batches" not in name]
    before = read_state(own.detector, frozen)

    update = own.train(own.job())

    assert {"0.weight", "1.running_mean"} <= set(frozen)
    assert same_bits(read_state(own.detector, frozen), before)
    assert next(iter(update)).startswith(first_trained)
    assert all(array.any() for array in update.values())


def test_batchnorm_stops_updating_from_the_given_round():
    own = bench({"train.freeze_batchnorm_from": 2})

    assert own.train(own.job(1))["1.running_mean"].any()
    assert not own.train(own.job(2))["1.running_mean"].any()


def test_accumulation_gives_the_gradient_of_the_whole_batch():
    settings = {"train.optimizer": "sgd", "train.steps": 1, **FROZEN_STATISTICS}
    updates = []
    for size, passes in [(4, 1), (2, 2)]:
        own = bench(settings | {"train.batch_size": size, "train.accumulate": passes})
        own.detector.loss = lambda images, *_, own=own: {
            "mean": own.detector.network[:12](images).square().mean()
        }
        updates.append(own.train(own.job(2)))

    assert updates[0]["0.weight"].any()
    np.testing.assert_allclose(updates[0]["0.weight"], updates[1]["0.weight"], atol=1e-8, rtol=1e-2)


def test_divergence_is_reported_and_not_pushed():
    own = bench({"train.lr": 1e30, "train.steps": 30})

    with pytest.raises(Diverged, match=r"round 1.*lower train\.lr"):
        own.train(own.job())


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("device", DEVICES)
def test_the_loss_falls_in_every_precision(precision, device):
    settings = {"train.precision": precision, "train.steps": 15, "train.lr": 0.05, "rounds": 2}
    own = bench(settings | {"train.image_size": 192}, device)
    first, second = Tally(), Tally()
    own.train(own.job(1), first)
    own.train(own.job(2, read_state(own.detector, own.weights)), second)

    assert second.mean_losses()["cls"] < first.mean_losses()["cls"] / 2


def test_fedsgd_sends_the_gradient_that_plain_sgd_would_descend():
    plain = {"train.steps": 1, "train.optimizer": "sgd", "train.weight_decay": 0, "train.lr": 1}
    plain |= {"train.warmup": 0, "train.final_lr_factor": 1}
    local, remote = (bench(plain | {"strategy.name": name}) for name in ("fedavg", "fedsgd"))

    delta, update = local.train(local.job()), remote.train(remote.job())

    assert update.keys() == delta.keys()
    for name, array in delta.items():
        np.testing.assert_allclose(update[name], array, atol=1e-6)


def test_under_fedsgd_one_bad_batch_is_skipped_and_twenty_are_divergence():
    own = bench({"strategy.name": "fedsgd", "train.steps": 1, "rounds": 30})
    broken = own.weights | {"0.weight": own.weights["0.weight"] * np.nan}

    state = Tally().state
    for number in range(1, 20):
        update = own.train(replace(own.job(number, broken), state=state), tally := Tally())
        assert not any(array.any() for array in update.values())
        state = tally.state
    with pytest.raises(Diverged):
        own.train(replace(own.job(20, broken), state=state))


def test_crops_mostly_hold_an_object_and_give_way_to_whole_images():
    own = bench({"train.image_size": 256, "train.augment.crop": 64, "train.batch_size": 32})

    early, late = (own.batches.make(step) for step in (0, 3 * own.batches.per_round))

    assert early.pixels.shape[1:3] == (64, 64)
    assert late.pixels.shape[2] == 256
    boxes = np.concatenate([image.boxes_xyxy for image in early.annotations])
    assert sum(len(image.labels) > 0 for image in early.annotations) > 20
    assert 0 <= boxes.min() < boxes.max() <= 64
