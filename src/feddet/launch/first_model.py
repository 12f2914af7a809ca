"""The weights of round 0."""

import torch

from feddet import seeds
from feddet.config.model import Config
from feddet.data.plan import DataPlan
from feddet.detectors import registry
from feddet.detectors.initialization import calibrate, make_nearly_linear
from feddet.detectors.interface import Detector
from feddet.detectors.reclassing import reclassed
from feddet.detectors.statistics import measure_statistics
from feddet.detectors.stored import load_detector
from feddet.errors import FeddetError
from feddet.federation.build import declarations, is_streamed
from feddet.federation.stage import Trait
from feddet.launch.earlier_run import run_of


def first_model(config: Config, plan: DataPlan) -> Detector:
    image_size = config.train.image_size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(seeds.generator(config.seed, "model").integers(2**63))
        )
        detector = _from_another_run(config, plan) or _created(config, plan)
    detector.architecture = detector.architecture.model_copy(update={"image_size": image_size})
    return detector


def _created(config: Config, plan: DataPlan) -> Detector:
    model, image_size = config.model, config.train.image_size
    detector = registry.create(model.name, model.weights, plan.classes, image_size, model.backbone)

    def is_new(name: str) -> bool:
        return model.weights == "none" or not detector.in_backbone(name)

    has_new = model.weights == "none" or model.backbone
    if has_new and not declarations(config).allows(Trait.BATCHNORM_STATISTICS):
        if is_streamed(config):
            make_nearly_linear(detector, is_new)
        calibrate(detector, image_size, is_new)
    return detector


def _from_another_run(config: Config, plan: DataPlan) -> Detector | None:
    if not (earlier := run_of(config.model)):
        return None
    other, manifest = earlier.directory, earlier.directory.read_manifest()
    theirs = manifest.config.model
    if (theirs.name, theirs.backbone) != (config.model.name, config.model.backbone):
        raise FeddetError(
            f"model.weights: {other.root} is a {theirs.name} on "
            f"{theirs.backbone or 'its own backbone'}: leave out model.name and model.backbone"
        )
    detector = reclassed(load_detector(other.root, earlier.round), plan.classes)
    if is_streamed(manifest.config) and config.train.freeze_batchnorm_from != 1:
        if not plan.examples:
            raise FeddetError(
                f"model.weights: {other.root} trained with BatchNorm frozen, and there are no "
                "images here to measure its statistics on. Set data.validation, or "
                "train.freeze_batchnorm_from=1"
            )
        measure_statistics(detector, plan.examples)
    return detector
