"""The weights of round 0."""

import re
from pathlib import Path

import torch
from torch.nn.functional import interpolate

from feddet import seeds
from feddet.config.model import Config
from feddet.detectors import registry
from feddet.detectors.interface import Detector, Targets
from feddet.detectors.state import batchnorms
from feddet.detectors.stored import load_detector
from feddet.errors import FeddetError
from feddet.federation.build import declarations
from feddet.federation.stage import Trait
from feddet.runs.directory import RunDirectory


def first_model(config: Config, classes: list[str]) -> Detector:
    model, image_size = config.model, config.train.image_size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(seeds.generator(config.seed, "model").integers(2**63))
        )
        detector = _from_another_run(config, classes) or registry.create(
            model.name, model.weights, classes, image_size
        )
        if model.weights == "none" and not declarations(config).allows(Trait.BATCHNORM_STATISTICS):
            _calibrate(detector, image_size)
    detector.architecture = detector.architecture.model_copy(update={"image_size": image_size})
    return detector


@torch.no_grad()
def _calibrate(detector: Detector, image_size: int) -> None:
    """Set BatchNorm's statistics from random images, since privacy forbids using a site's.

    If they stayed frozen at mean 0 and variance 1, a random network's activations would vanish.
    """
    side, layers = min(image_size, 128), batchnorms(detector.network).values()
    blotches = [torch.rand(8, 3, count, count) for count in (2, 4, 8, 16)]
    images = torch.cat([interpolate(each, side, mode="bilinear") for each in blotches])
    index = torch.arange(len(images))
    boxes_xyxy = torch.tensor([0.25, 0.25, 0.75, 0.75]).mul(side).expand(len(images), 4)
    for layer in layers:
        layer.momentum = 1.0
    detector.network.train()
    detector.loss(images, Targets(index, torch.zeros_like(index), boxes_xyxy), 0)


def _from_another_run(config: Config, classes: list[str]) -> Detector | None:
    """`model.weights` may name a run, meaning its best round, or one of its checkpoints."""
    path = Path(config.model.weights)
    checkpoint = re.fullmatch(r"round-(\d+)\.safetensors", path.name)
    other = RunDirectory(path.parent.parent if checkpoint else path)
    if not path.is_absolute() or not other.manifest_file.exists():
        return None
    manifest = other.read_manifest()
    if (manifest.config.model.name, manifest.classes) != (config.model.name, classes):
        raise FeddetError(
            f"model.weights: {other.root} is a {manifest.config.model.name} for "
            f"{', '.join(manifest.classes)}. Set model.name and classes to match, or start from "
            "what `feddet export --format native` makes of it"
        )
    return load_detector(other.root, int(checkpoint[1]) if checkpoint else None)
