"""What the protections refuse, switch off and choose."""

from pathlib import Path

import pytest

from feddet import FeddetError
from feddet.config.changes import continued
from feddet.config.loading import validate
from feddet.federation.build import declarations
from feddet.launch.choices import resolve_config
from feddet.launch.request import requested_config
from feddet.runs.directory import RunDirectory
from feddet.wire.connection import parse_config
from tests.launch.test_choices import chosen, plan, requested

NO_RUN = RunDirectory(Path("/nonexistent"))
FEDAVG, SYNC = {"strategy.name": "fedavg"}, {"strategy.name": "sync"}
SECURE = FEDAVG | {"privacy.secure_aggregation": True}
PRIVATE = {"privacy.epsilon": 8, "privacy.delta": 1e-5}
FLEET = PRIVATE | {"privacy.unit": "client"}
THREE = {"images": (100, 200, 300), "labels": (0, 1, 1)}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (SECURE | {"strategy.name": "scaffold"}, "each client's variate"),
        (SECURE | {"defence.rule": "clip"}, "must see each update"),
        (SECURE | {"defence.gate": True}, "must see each update"),
        (SECURE | {"scoring.clients": True}, "gives its update away"),
        (SECURE | {"transfer.preset": "compact"}, "does not compress"),
        (SECURE | {"participation": {"quorum": 2, "deadline_s": 1}}, "at least 3 clients"),
        (SECURE | {"self_labelling.clients": ["client-1"]}, "nothing to hide the rest in"),
        ({"defence.rule": "clip", "self_labelling.clients": ["client-1"]}, "has 2 with labels"),
        (FLEET | {"scoring.clients": True}, "secure aggregation cannot work"),
        (PRIVATE | {"scoring.by": "sites"}, "scores are withheld"),
        (PRIVATE | {"participation.selection": "coverage"}, "counts are withheld"),
        (PRIVATE | {"train.augment.mosaic": 0.5}, "several gradients"),
        (PRIVATE | {"train.freeze_batchnorm_from": None}, "frozen from round 1"),
        (PRIVATE | {"privacy.noise_multiplier": 0.1}, "one round would cost"),
        ({"privacy.epsilon": 8}, "both epsilon and delta"),
        ({"privacy.unit": "client"}, "both epsilon and delta"),
        ({"defence.rule": "multi-krum"}, "at least 5 clients in a round, and the run has 3"),
        ({"defence.rule": "median", "defence.faulty": 2}, "at least 5 clients"),
        (FEDAVG | {"defence.rule": "median", "transfer.preset": "minimal"}, "so is their middle"),
        (SECURE | SYNC | {"defence.rule": "clip"}, "must see each update"),
        (SECURE | SYNC | {"participation": {"quorum": 1, "deadline_s": 1}}, "at least 2 clients"),
        (SYNC | {"scoring.clients": True}, "no client takes a step of its own"),
        (SYNC | PRIVATE, "has no noise"),
        (FEDAVG | {"train.epochs": "auto"}, "only under `sync`"),
        ({"defence.gate": True, "strategy.name": "scaffold"}, "would get past it"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(settings, reason):
    with pytest.raises(FeddetError, match=reason):
        chosen(settings, **THREE)


def test_two_clients_are_too_few_for_a_secure_sum_unless_more_are_to_be_invited():
    with pytest.raises(FeddetError, match="at least 3 clients in a round, and the run has 2"):
        chosen(SECURE)
    assert declarations(chosen(SECURE | {"participation.min_clients": 3})).fewest_clients == 3


def test_a_site_checks_the_config_for_itself():
    with pytest.raises(FeddetError, match="scores are withheld"):
        parse_config(validate(PRIVATE | {"scoring.by": "sites"}).model_dump_json())


def test_a_recipes_default_gives_way_and_a_users_choice_does_not():
    recipe, notes, settings = "kitti-specialists", [], SECURE | {"partition.clients": 4}
    assert not requested_config(recipe, NO_RUN, None, settings, notes.append).scoring.clients
    assert ["scoring.clients is switched off" in note for note in notes] == [True]
    with pytest.raises(FeddetError, match="cannot work with scoring"):
        requested_config(recipe, NO_RUN, None, settings | {"scoring.clients": True})


@pytest.mark.parametrize(
    "settings",
    [PRIVATE, PRIVATE | {"rounds": 5}, FLEET, FLEET | {"strategy.name": "fedsgd", "rounds": 9}],
)
def test_under_differential_privacy_the_config_tells_nothing_of_the_data(settings):
    config = chosen(settings, **THREE)
    assert config == chosen(settings, images=(7, 9000, 8), labels=(0, 0, 0), box=600, boxes=3)
    assert (config.train.freeze_batchnorm_from, config.train.augment.mosaic) == (1, 0)
    assert continued(config, requested(settings), "run") == config
    with pytest.raises(FeddetError, match=r"privacy\.epsilon is 8"):
        continued(config, requested(settings | {"privacy.epsilon": 9}), "run")


def test_a_private_run_of_invited_sites_can_give_its_length_in_epochs():
    settings = PRIVATE | {"partition.clients": 0, "epochs": 5, "strategy.name": "fedsgd"}
    assert resolve_config(requested(settings), plan(images=(), labels=())).rounds == 50
