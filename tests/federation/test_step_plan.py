"""A round's steps and batches, and the census that settles a run's open settings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feddet.config.loading import validate
from feddet.federation.census import Census
from feddet.federation.step_plan import (
    SiteSize,
    batch_sizes,
    passes_to_converge,
    steps_in_round,
    weights_kept,
)

sizes = st.builds(
    SiteSize,
    st.integers(1, 40) | st.integers(1, 50_000),
    st.none() | st.floats(0.001, 10),
    st.booleans(),
)
federations = st.lists(sizes, min_size=1, max_size=40).map(
    lambda sites: {f"site-{number}": site for number, site in enumerate(sites)}
)
lengths = st.sampled_from(
    [
        {"rounds": 1},
        {"rounds": 20, "epochs": 20},
        {"rounds": 1, "epochs": 0.3},
        {"rounds": 20, "train.epochs": 7},
        {"rounds": 5, "train.steps": 3, "train.batch_size": 1},
        {"rounds": 5, "train.accumulate": 2, "train.batch_size": 2},
    ]
)


def plan(sites, settings=None):
    config = validate(settings or {"rounds": 20})
    steps = steps_in_round(sites, config)
    return steps, batch_sizes(sites, steps, config)


@given(federations, lengths)
def test_nobody_can_isolate_fewer_than_32_images_of_the_others(sites, settings):
    steps, batches = plan(sites, settings)
    assert steps >= 1
    assert all(1 <= batches[name] <= sites[name].examples for name in sites)
    local = {name for name, site in sites.items() if not site.is_invited}
    for viewer in [set(), local, *({name} for name in sites)]:
        others = sites.keys() - viewer
        held = sum(sites[name].examples for name in others)
        assert sum(batches[name] for name in others) >= min(32, held)


@given(st.lists(st.integers(1, 50_000), min_size=1, max_size=20), st.integers(1, 5))
def test_a_round_takes_every_image_as_often_as_it_is_asked_to(counts, passes):
    sites = {str(number): SiteSize(count) for number, count in enumerate(counts)}
    steps, batches = plan(sites, {"train.epochs": passes})
    assert all(steps * batches[name] >= passes * sites[name].examples for name in sites)


def test_two_specialists_take_one_pass_in_about_25_steps():
    assert plan({"a": SiteSize(784), "b": SiteSize(849)}) == (25, {"a": 32, "b": 34})


def test_a_slow_site_takes_as_many_images_as_keep_the_pace():
    fast, slow = SiteSize(1000, 0.01, True), SiteSize(1000, 0.1, True)
    assert plan({"a": fast, "b": fast, "c": slow}) == (25, {"a": 40, "b": 40, "c": 4})
    assert plan({"a": fast, "b": fast, "c": SiteSize(1000, 0.1)})[1]["c"] == 40
    assert plan({"a": fast, "c": slow})[1]["c"] == 32  # or the other could isolate fewer
    sites, sizes = {"a": fast, "b": fast, "c": slow}, {"a": 40, "b": 10, "c": 4}
    assert weights_kept(sites, sizes, 25, validate({})) == {"a": 1, "b": 1, "c": 0.4}


@pytest.mark.parametrize("images", [3, 20, 100, 400, 900])
def test_a_small_data_set_is_given_about_300_steps(images):
    sites = {"a": SiteSize(images), "b": SiteSize(images)}
    passes = passes_to_converge(sites, rounds=20)
    assert 220 <= 20 * plan(sites, {"train.epochs": passes})[0] <= 520
    assert passes == 1 or images < 400


def test_the_sites_censuses_add_up_to_that_of_their_pooled_images():
    rng = np.random.default_rng(0)
    boxes, images = rng.random(500) / 8, rng.uniform(0.3, 0.4, 400)
    pooled = Census.of(boxes, images)
    parts = Census.of(boxes[:77], images[:300]).row + Census.of(boxes[77:], images[300:]).row
    np.testing.assert_array_equal(parts, pooled.row)
    chosen = pooled.augmentation(validate({}))
    assert chosen == {"train.augment.crop": 128, "train.augment.mosaic": 0.5}
