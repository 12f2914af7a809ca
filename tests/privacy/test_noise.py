"""The clipping and the noise, measured on what a real trainer and a real client hand over."""

import numpy as np
import pytest
import torch
from scipy import stats

from feddet.data.fitting import PAD_GREY
from feddet.federation.build import dp_sgd
from feddet.federation.codecs.base import Codec
from feddet.federation.codecs.noise import Noised
from feddet.federation.stage import ClientRound
from feddet.privacy import randomness
from feddet.tensors.schema import Kind
from feddet.training.batches import Batches
from feddet.training.private import Lots
from feddet.v1.privacy_pb2 import SecureTask
from tests.support.scripted import schema_of_size
from tests.support.training import bench

BUDGET = {"epsilon": 8, "delta": 1e-5, "noise_multiplier": 2}
NO_AUGMENTATION = {f"train.augment.{k}": 0 for k in ("flip", "colour", "scale", "shift", "mosaic")}
BATCH_SIZE = 4


def private_bench(settings=NO_AUGMENTATION, **privacy):
    own = {f"privacy.{key}": value for key, value in (BUDGET | privacy).items()}
    made = bench(
        {"strategy.name": "fedsgd", "train.steps": 1, "train.clip_norm": None} | settings | own
    )
    made.detector.network[-2].p = 0  # no dropout, so that an image has one gradient
    return made


def noisy_sum(made, images):
    """One step's sum of gradients, as one row, and its buffers' deltas."""
    update = made.train(made.job(batches=Lots(images, made.config, dp_sgd(made.config))))
    rows = [update.pop(name).ravel() for name in made.schema.shapes(Kind.PARAMETER)]
    return -BATCH_SIZE * np.concatenate(rows), update


def gradient_of(made, index):
    batch = Batches(made.images, made.config, "").drawn([index], 0, np.random.default_rng())
    made.detector.network.eval()
    losses = made.detector.loss(*batch.tensors(slice(None), torch.device("cpu")), 0)
    gradients = torch.autograd.grad(sum(losses.values()), list(made.detector.network.parameters()))
    return np.concatenate([gradient.numpy().ravel() for gradient in gradients])


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(randomness, "add_gaussian", lambda array, deviation: None)


@pytest.mark.parametrize("clip_norm", [0.01, 1000])
def test_each_images_gradient_is_clipped_by_itself(noiseless, clip_norm):
    made = private_bench(clip_norm=clip_norm, sample_rate=1)
    gradients = [gradient_of(made, index) for index in range(len(made.images))]
    assert all(0.01 < np.linalg.norm(gradient) < 1000 for gradient in gradients)
    expected = sum(g * min(1, clip_norm / np.linalg.norm(g)) for g in gradients)
    found, buffers = noisy_sum(made, made.images)
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)
    assert buffers
    assert not any(delta.any() for delta in buffers.values())


def test_one_image_more_moves_the_sum_by_the_clip_norm_even_if_it_is_broken(noiseless):
    made = private_bench(clip_norm=0.01, sample_rate=1)
    whole, _ = noisy_sum(made, made.images)
    less, _ = noisy_sum(made, made.images.subset(range(1, len(made.images))))
    assert np.linalg.norm(whole - less) == pytest.approx(0.01, rel=1e-3)

    loss, calls = made.detector.loss, iter([np.nan, *[1] * len(made.images)])
    made.detector.loss = lambda *given: {"loss": sum(loss(*given).values()) * next(calls)}
    assert noisy_sum(made, made.images)[0] == pytest.approx(less, abs=1e-7)


@pytest.mark.parametrize("sample_rate", [1, 1e-4], ids=["every image", "an empty batch"])
def test_the_noise_is_gaussian_of_the_stated_size_and_not_from_the_seed(sample_rate):
    made = private_bench(clip_norm=0.01, sample_rate=sample_rate)
    # The same seed, weights and round each time. The gradients cancel, and the noise does not.
    noise = np.concatenate(
        [noisy_sum(made, made.images)[0] - noisy_sum(made, made.images)[0] for _ in range(5)]
    ) / np.sqrt(2)
    assert noise.std() == pytest.approx(2 * 0.01, rel=0.02)
    assert stats.kstest(noise / 0.02, "norm").pvalue > 1e-6


def test_batches_are_poisson_samples_that_differ_under_one_seed():
    made = private_bench(sample_rate=0.3)
    lots, count = Lots(made.images, made.config, dp_sgd(made.config)), len(made.images)
    sizes = [len(list(lot.examples)) for _ in range(500) for lot in lots.of_round(1)]
    assert np.mean(sizes) == pytest.approx(0.3 * count, rel=0.12)
    assert np.var(sizes) == pytest.approx(0.21 * count, rel=0.35)


def test_no_augmentation_brings_in_another_image():
    made = private_bench({"train.augment.mosaic": 1, "train.augment.shift": 0}, sample_rate=1)
    # Each image differs from the padding in one channel, so a blend at an edge is in that alone.
    colours = np.where(np.eye(3), 255, PAD_GREY)
    made.images.pixels = [np.full_like(p, colours[n % 3]) for n, p in enumerate(made.images.pixels)]
    (lot,) = Lots(made.images, made.config, dp_sgd(made.config)).of_round(1)
    for index, example in enumerate(lot.examples):
        assert np.flatnonzero((example.pixels != PAD_GREY).any((0, 1, 2))).tolist() == [index % 3]


@pytest.mark.parametrize(("size", "kept"), [(0.25, 0.25), (50, 0.5), (np.inf, 0)])
@pytest.mark.parametrize("sharers", [1, 9])
def test_a_clients_update_is_clipped_and_noised_and_its_buffers_withheld(size, kept, sharers):
    schema = schema_of_size(1)
    noised = Noised(Codec(schema), schema, clip_norm=0.5, sigma=0.1)

    def privatized(sharers):
        now = ClientRound({}, SecureTask(threshold=sharers), add_masks=sharers > 1)
        return noised.encode(delta, {}, now)[0]

    delta = {name: np.ones(shape, np.float32) for name, shape in schema.trained().items()}
    delta["layer0"] *= 0
    delta["weight"] *= size / np.sqrt(12)
    sent = [privatized(sharers) for _ in range(2)]
    assert sent[0]["layer0"].std() == pytest.approx(0.05 / np.sqrt(sharers), rel=0.01)
    assert abs(np.corrcoef(sent[0]["layer0"], sent[1]["layer0"])[0, 1]) < 0.02
    assert np.linalg.norm(sent[0]["layer0"]) < noised.largest_norm(None) / 1.1
    assert not sent[0]["mean"].any()
    assert not sent[0]["variance"].any()
    quiet = privatized(sharers=2**32 - 1)
    assert np.linalg.norm(quiet["weight"]) == pytest.approx(kept, abs=1e-4)
