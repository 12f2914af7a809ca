"""A real training step on this machine's device, against float32 on its CPU."""

import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from feddet.config.loading import validate
from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_data
from feddet.detectors.device import pick_device, place, placement
from feddet.detectors.gpu_check import fault_of
from feddet.detectors.state import read_state, schema_of
from feddet.detectors.threads import following_load
from feddet.doctor.checks import Finding
from feddet.launch.first_model import first_model
from feddet.tensors.arrays import on_host
from feddet.training.batches import Batches
from feddet.training.trainer import Trainer, TrainerState

_SCENES = 32
_SETTINGS = {
    "model.weights": "none",
    "data.generated_scenes": _SCENES,
    "partition.clients": 1,
    "strategy.name": "sync",
    "train.freeze_batchnorm_from": 1,
    "train.augment": {"crop": 0, "mosaic": 0},
}
_COMPARED_IMAGES, _WARM_UP_STEPS, _TIMED_S = 4, 3, 3
_LEAST_COSINE = 0.97  # bfloat16 gives about 0.998


def training(wanted_device: str) -> Iterator[Finding]:
    device, config = pick_device(wanted_device), validate(_SETTINGS)
    with following_load():
        where, gradient = _stepper(config, device, "auto")
        has_idle_card = wanted_device == "auto" and device.type == "cpu" and fault_of(0)
        verdict = "failed" if has_idle_card else "ok"
        yield Finding.model_validate({"check": "device", "verdict": verdict, "detail": where})

        _, exact = _stepper(config, torch.device("cpu"), "float32")
        # On a GPU the last is replayed from a CUDA graph, as in training.
        *_, own = (gradient(_COMPARED_IMAGES) for _ in range(_WARM_UP_STEPS))
        wanted = exact(_COMPARED_IMAGES)
        cosine = float(own @ wanted / (np.linalg.norm(own) * np.linalg.norm(wanted)))
        detail = f"a gradient has a cosine of {cosine:.3f} with that in float32 on the CPU"
        if cosine >= _LEAST_COSINE:
            yield Finding(check="precision", detail=detail)
        else:
            detail += ": train with train.precision=float32, or on another device"
            yield Finding(check="precision", verdict="failed", detail=detail)

        size = _SCENES if device.type == "cuda" else _COMPARED_IMAGES
        for _ in range(_WARM_UP_STEPS):
            gradient(size)
        started, steps = time.monotonic(), itertools.count(1)
        while (seconds := time.monotonic() - started) < _TIMED_S:
            gradient(size)
            images = size * next(steps)
    detail = f"{images / seconds:,.0f} images/s of {config.model.name} at 640×320"
    yield Finding(check="speed", detail=detail)


def _stepper(
    config: Config, device: torch.device, precision: str
) -> tuple[str, Callable[[int], NDArray[np.float32]]]:
    """Where it trains, and the gradient of so many images, which are the same on any device."""
    detector = first_model(config, plan := plan_data(config))
    weights = read_state(detector, (schema := schema_of(detector)).trained())
    place(detector, device, precision)
    (share,) = plan.shares.values()
    batches = Batches(CachedImages(share.train, config.train.image_size), config, "")
    trainer, made = Trainer(detector, schema, config), {}

    def gradient(images: int) -> NDArray[np.float32]:
        if images not in made:
            made[images] = next(batches.of_step(1, 0, 1, images, ""))
        found, _ = trainer.gradient(weights, [made[images]], 1, TrainerState())
        return np.concatenate([on_host(each).ravel() for each in found.values()])

    return f"training {placement(detector)}", gradient
