"""The weights of round 0."""

import re
from pathlib import Path

import torch

from feddet import seeds
from feddet.config.model import Config
from feddet.data.plan import DataPlan
from feddet.detectors import registry
from feddet.detectors.initialization import calibrate, make_nearly_linear
from feddet.detectors.interface import Detector
from feddet.detectors.statistics import measure_statistics
from feddet.detectors.stored import load_detector
from feddet.errors import FeddetError
from feddet.federation.build import declarations, is_streamed
from feddet.federation.stage import Trait
from feddet.runs.directory import RunDirectory


def first_model(config: Config, plan: DataPlan) -> Detector:
    model, image_size = config.model, config.train.image_size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(seeds.generator(config.seed, "model").integers(2**63))
        )
        detector = _from_another_run(config, plan) or registry.create(
            model.name, model.weights, plan.classes, image_size
        )
        if model.weights == "none" and not declarations(config).allows(Trait.BATCHNORM_STATISTICS):
            if is_streamed(config):
                make_nearly_linear(detector)
            calibrate(detector, image_size)
    detector.architecture = detector.architecture.model_copy(update={"image_size": image_size})
    return detector


def _from_another_run(config: Config, plan: DataPlan) -> Detector | None:
    """`model.weights` may name a run, meaning its best round, or one of its checkpoints."""
    path = Path(config.model.weights)
    checkpoint = re.fullmatch(r"round-(\d+)\.safetensors", path.name)
    other = RunDirectory(path.parent.parent if checkpoint else path)
    if not path.is_absolute() or not other.manifest_file.exists():
        return None
    manifest = other.read_manifest()
    if (manifest.config.model.name, manifest.classes) != (config.model.name, plan.classes):
        raise FeddetError(
            f"model.weights: {other.root} is a {manifest.config.model.name} for "
            f"{', '.join(manifest.classes)}. Set model.name and classes to match, or start from "
            "what `feddet export --format native` makes of it"
        )
    detector = load_detector(other.root, int(checkpoint[1]) if checkpoint else None)
    if is_streamed(manifest.config) and config.train.freeze_batchnorm_from != 1:
        if not plan.examples:
            raise FeddetError(
                f"model.weights: {other.root} trained with BatchNorm frozen, and there are no "
                "images here to measure its statistics on. Set data.validation, or "
                "train.freeze_batchnorm_from=1"
            )
        measure_statistics(detector, plan.examples)
    return detector
