"""What feddet chooses where a config is silent."""

from pathlib import Path

import numpy as np
import pytest

from feddet import FeddetError
from feddet.boxes import Annotations
from feddet.config.changes import continued
from feddet.config.loading import as_yaml
from feddet.config.unused import without_unused
from feddet.data.plan import DataPlan
from feddet.data.sample import Sample, Share
from feddet.federation.schedule import next_scored
from feddet.launch.choices import resolve_config
from feddet.launch.request import requested_config
from feddet.runs.directory import RunDirectory
from feddet.training.batches import images_per_step

FEDSGD = {"strategy.name": "fedsgd"}


def plan(images=(1000, 1400), labels=(0, 1), box=30, boxes=1):
    def sample(label):
        annotations = Annotations(np.tile([0, 0, box, box], (boxes, 1)), np.full(boxes, label))
        return Sample(Path(), 640, 192, annotations)

    shares = {
        f"client-{index}": Share([sample(label)] * count, [])
        for index, (count, label) in enumerate(zip(images, labels, strict=True))
    }
    return DataPlan(["a", "b"], shares, [sample(0)], [], [])


def requested(settings):
    return requested_config({}, RunDirectory(Path("/nonexistent")), None, settings)


def chosen(settings=None, **data):
    return resolve_config(requested(settings or {}), plan(**data))


@pytest.mark.parametrize("images", [(10, 10), (1000, 1400), (40_000, 60_000)])
@pytest.mark.parametrize("more", [{}, {"train.batch_size": 8}, {"train.image_size": 64}])
def test_a_length_in_epochs_is_kept_to_within_a_round(images, more):
    config = chosen(FEDSGD | {"epochs": 30} | more, images=images)

    each_round = 2 * config.train.images_per_step
    assert (config.strategy.name, config.train.steps) == ("fedsgd", 1)
    assert abs(config.rounds * each_round - 30 * sum(images)) <= each_round / 2
    assert config.train.batch_size <= (128 if "train.image_size" in more else 16)


@pytest.mark.parametrize(
    ("settings", "strategy", "rounds"),
    [
        ({}, "sync", 20),
        ({"rounds": 7}, "sync", 7),
        ({"epochs": 7}, "sync", 7),
        ({"train.epochs": 3}, "sync", 20),
        ({"train.steps": 3}, "sync", 20),
        ({"epochs": 12, "train.epochs": 3}, "sync", 4),
        ({"transfer.preset": "compact"}, "sync", 20),
        ({"defence.gate": True}, "sync", 20),
        (FEDSGD, "fedsgd", 615),
        ({"epochs": 4, "train.steps": 5, "strategy.name": "scaffold"}, "scaffold", 60),
        ({"scoring.clients": True}, "fedavg", 20),
        ({"model.name": "detr-r50"}, "sync", 20),
        ({"rounds": 900, "strategy.name": "fedsgd"}, "fedsgd", 900),
    ],
)
def test_rounds_mean_what_the_config_says(settings, strategy, rounds):
    config = chosen(settings)
    assert (config.strategy.name, config.rounds) == (strategy, rounds)


def test_a_large_client_beside_a_small_one_still_makes_its_passes():
    config = chosen(FEDSGD | {"epochs": 20}, images=(5000, 50))

    assert config.rounds * images_per_step(5000, config) / 5000 == pytest.approx(20, rel=0.05)
    assert images_per_step(50, config) == config.train.images_per_step


def test_a_stored_config_asks_for_the_same_run(tmp_path):
    stored = chosen({"epochs": 7})
    (path := tmp_path / "config.yaml").write_text(as_yaml(stored))

    again = requested_config(path, RunDirectory(tmp_path), None, {})

    assert resolve_config(again, plan()) == continued(stored, again, "run") == stored
    path.write_text(as_yaml(stored) + "rounds: 1000")
    with pytest.raises(FeddetError, match="set only one"):
        requested_config(path, RunDirectory(tmp_path), None, {})


def test_rounds_and_epochs_ask_for_the_same_run_whatever_the_classes():
    assert chosen({"rounds": 20}) == chosen({"epochs": 20}) == chosen(labels=(0, 0)) == chosen()


def test_a_small_data_set_with_no_length_is_given_more_passes_and_continues():
    stored = chosen(images=(50, 60))
    assert (stored.rounds, stored.train.epochs, stored.epochs) == (20, 9, 180)
    assert chosen({"epochs": 20}, images=(50, 60)).train.epochs == 1
    assert continued(stored, requested({}), "run") == stored
    assert continued(stored, requested({"rounds": 30}), "run").epochs == 270


def test_a_setting_that_the_default_does_not_use_does_not_stop_it_continuing():
    settings = {"train.keep_moments": False}
    stored = without_unused(chosen(settings))
    assert continued(stored, requested(settings), "run") == stored


def test_the_config_file_of_a_run_that_auto_gave_fedsgd_still_continues_it():
    stored = chosen(FEDSGD)
    for length in ({}, {"epochs": 20}):
        assert continued(stored, requested(length), "run") == stored


def test_batchnorm_is_frozen_by_default_and_under_fedsgd_with_skewed_classes():
    assert chosen().train.freeze_batchnorm_from == 1
    assert chosen(FEDSGD).train.freeze_batchnorm_from == 50
    assert chosen(FEDSGD, labels=(0, 0)).train.freeze_batchnorm_from is None
    assert chosen({"strategy.name": "fedavg"}).train.freeze_batchnorm_from is None
    assert chosen({"train.freeze_batchnorm_from": None}).train.freeze_batchnorm_from is None


def test_crops_are_for_few_small_objects():
    crops = [chosen(**data).train.augment.crop for data in ({}, {"box": 150}, {"boxes": 5})]
    assert crops == [128, 0, 0]


def test_pretrained_weights_get_a_gentler_rate_than_random_ones():
    assert chosen().train.lr < chosen({"model.weights": "none"}).train.lr


def test_the_same_request_continues_a_run_and_more_epochs_or_rounds_extend_it():
    stored = chosen({"epochs": 20})
    assert continued(stored, requested({"epochs": 20}), "run") == stored
    assert continued(stored, stored, "run") == stored
    for longer in ({"epochs": 40}, {"rounds": 2 * stored.rounds}):
        extended = continued(stored, requested(longer), "run")
        assert (extended.epochs, extended.rounds) == (40, 2 * stored.rounds)
        assert extended.train == stored.train
    with pytest.raises(FeddetError, match=r"epochs is 20\.0 there and 10\.0 here"):
        continued(stored, requested({"epochs": 10}), "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 5, "rounds": 5}, "set only one"),
        ({"strategy.name": "fedsgd", "train.epochs": 2}, "a round of fedsgd is one step"),
        ({"strategy.name": "fedsgd", "scoring.clients": True}, "no client has a model of its own"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message):
    with pytest.raises(FeddetError, match=message):
        requested(settings)


def test_every_nth_round_is_scored_and_the_last():
    config, scored = requested({"rounds": 10, "scoring.every": 4}), [0]
    while scored[-1] <= 10:
        scored.append(next_scored(scored[-1], config))
    assert scored == [0, 4, 8, 10, 11]
