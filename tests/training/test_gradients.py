"""The gradient of one step of `sync`: its passes, its weights, its graphs and its batches."""

import numpy as np
import pytest
import torch

from feddet.detectors.cuda_graphs import Graphs
from feddet.detectors.initialization import calibrate, make_nearly_linear
from feddet.detectors.state import load_state, read_state
from feddet.tensors.arrays import on_host
from feddet.training.prefetch import Prefetcher, Step
from feddet.training.trainer import TrainerState
from tests.support import fake_graphs
from tests.support.training import DEVICES, NEEDS_A_GPU, bench, same_bits

SYNC = {"strategy.name": "sync", "train.freeze_batchnorm_from": 1}


def gradient(own, weights, step=0, images=6, left_out=()):
    own.batches._left_out = left_out
    draws = own.batches.of_step(1, step, 9, images, "")
    found, _ = own.trainer.gradient(weights, draws, 1, TrainerState())
    return {name: on_host(each).copy() for name, each in found.items()}


def test_it_is_of_the_given_weights_whatever_the_detector_did_in_between():
    own, fresh = bench(SYNC), bench(SYNC)
    other = {n: a * 0.9 if n.endswith("weight") else a for n, a in own.weights.items()}
    wanted = gradient(fresh, other)
    assert not same_bits(gradient(own, own.weights), wanted)
    assert same_bits(gradient(own, other), wanted)
    load_state(own.detector, {name: array + 1 for name, array in other.items()})
    assert same_bits(gradient(own, other), wanted)
    own.detector.network.eval()
    assert same_bits(gradient(own, other), wanted)


def test_a_batch_is_cut_into_passes_of_one_size():
    own, sizes = bench(SYNC | {"train.batch_size": 8}), []
    own.detector.network.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    gradient(own, own.weights, images=9)
    assert sizes == [5, 4]


def test_batches_that_are_made_ahead_are_the_same_even_if_the_plan_changes():
    batches = bench(SYNC).batches
    ahead = Prefetcher(batches, 3)
    for number, size, draw in [(0, 4, "a"), (1, 4, "a"), (2, 4, "b"), (3, 3, "b"), (4, 3, "b")]:
        step = Step(1, number, 5, size, draw)
        for got, wanted, _ in zip(ahead.of(step), batches.of_step(*step), "ab", strict=False):
            np.testing.assert_array_equal(got.pixels, wanted.pixels)
        ahead.prepare_after(step)


def with_graphs(monkeypatch, settings, device):
    own = bench(settings, device)
    if device == "cpu":
        fake_graphs.install(monkeypatch)
        own.detector.graphs = Graphs(own.detector.network, own.detector.forward)
    return own


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["yolov8n", "yolo26n", "yolov7-tiny"])
def test_graphs_give_the_plain_gradient_as_weights_masks_and_shapes_change(
    monkeypatch, name, device
):
    settings = SYNC | {"model.name": name, "train.batch_size": 2, "train.augment.crop": 0}
    own, plain = with_graphs(monkeypatch, settings, device), bench(settings, device)
    plain.detector.training_outputs = plain.detector.forward
    first = bench(settings).detector
    make_nearly_linear(first)
    calibrate(first, 64)
    weights = read_state(first, own.weights)
    for step in range(5):
        weights = {n: a * 0.97 if n.endswith("weight") else a for n, a in weights.items()}
        got, wanted = (
            np.concatenate([a.ravel() for a in gradient(each, weights, step, 3, left).values()])
            for left in [[0] * (step == 3)]
            for each in (own, plain)
        )
        tolerance = 1e-5 if device == "cpu" else 0.01  # cuDNN rounds to ten bits
        assert np.linalg.norm(got - wanted) < tolerance * np.linalg.norm(wanted)
    assert len(own.detector.graphs._recorded) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_network_that_cannot_be_recorded_trains_without_graphs(monkeypatch, caplog, device):
    own = with_graphs(monkeypatch, SYNC | {"model.name": "yolov8n"}, device)
    own.detector.network.register_forward_pre_hook(lambda _, given: print(given[0].sum().item()))
    first, *_, last = (gradient(own, own.weights, images=2) for _ in range(4))
    assert caplog.text.count("without CUDA graphs") == 1
    for name, wanted in first.items():
        np.testing.assert_allclose(last[name], wanted, rtol=0.01, atol=1e-4)


@NEEDS_A_GPU
def test_a_step_waits_for_the_gpu_only_a_few_times():
    own = bench(SYNC | {"model.name": "yolov8n", "train.batch_size": 8}, "cuda")
    for step in range(4):
        gradient(own, own.weights, step)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            own.trainer.gradient(
                own.weights, own.batches.of_step(1, 0, 9, 6, ""), 1, TrainerState()
            )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= 25  # nearly all of them in the library's loss


def test_coding_that_runs_out_of_memory_is_repeated_without_the_graphs(monkeypatch):
    own = with_graphs(monkeypatch, SYNC | {"model.name": "yolov8n"}, "cpu")
    for step in range(3):
        gradient(own, own.weights, step, images=1)

    def coding():
        if own.detector.graphs._recorded:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return "term"

    assert own.detector.graphs._recorded
    assert own.trainer.with_room(coding) == "term"
