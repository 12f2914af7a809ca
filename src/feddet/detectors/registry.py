"""From a model's name to its detector. Importing this imports no torch."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from feddet.config.architecture import Architecture
from feddet.detectors import catalogue
from feddet.errors import FeddetError, suggest

if TYPE_CHECKING:
    from feddet.detectors.interface import Detector

ENTRY_POINT_GROUP = "feddet.detectors"


class Adapter(Protocol):
    """What a family's module defines. See the functions of the same names below."""

    def create(self, name: str, weights: str, classes: list[str], image_size: int) -> Detector: ...

    def rebuild(self, architecture: Architecture) -> Detector: ...


@dataclass(frozen=True)
class Family:
    """What an entry point refers to. The entry point's name is `Architecture.family`."""

    module: str  # an `Adapter`, imported when a network is first built
    models: Mapping[str, Mapping[str, Any]]  # each model's overrides of the `train` defaults

    def adapter(self) -> Adapter:
        return cast(Adapter, importlib.import_module(self.module))


_BUILT_IN = {
    "ultralytics": Family("feddet.detectors.ultralytics.adapter", catalogue.ULTRALYTICS),
    "transformers": Family("feddet.detectors.transformers.adapter", catalogue.TRANSFORMERS),
    "yolov7": Family("feddet.detectors.yolov7.adapter", catalogue.YOLOV7),
}


def families() -> dict[str, Family]:
    added = {point.name: point.load() for point in entry_points(group=ENTRY_POINT_GROUP)}
    return added | _BUILT_IN


def training_defaults(name: str) -> dict[str, Any]:
    """The settings of `train` in which this model departs from the general defaults."""
    return deepcopy(dict(_find(name)[1]))


def create(
    name: str, weights: str, classes: list[str], image_size: int, backbone: str | None = None
) -> Detector:
    """A new detector. `weights` is `pretrained`, `none` or a path. Draws on torch's global RNG."""
    if backbone:
        if catalogue.ULTRALYTICS.get(name) is not catalogue.YOLO:
            raise FeddetError(
                f"model.backbone goes under the neck of an Ultralytics YOLO, and {name} is none: "
                "set model.name to one such as yolov8n"
            )
        from feddet.detectors.ultralytics.adapter import create_on

        return create_on(backbone, name, weights, classes, image_size)
    return _find(name)[0].adapter().create(name, weights, classes, image_size)


def rebuild(architecture: Architecture) -> Detector:
    """The network that `architecture` describes, with arbitrary weights. Reads no file or URL."""
    family = families().get(architecture.family)
    if family is None:
        raise FeddetError(
            f"the run's detector is of the family {architecture.family!r}, which is not installed "
            "here; install the package that adds it"
        )
    return family.adapter().rebuild(architecture)


def _find(name: str) -> tuple[Family, Mapping[str, Any]]:
    known = {
        model: (family, defaults)
        for family in families().values()
        for model, defaults in family.models.items()
    }
    if name in known:
        return known[name]
    if name.endswith(".pt"):
        return _BUILT_IN["ultralytics"], catalogue.YOLO
    if "/" in name or (name and Path(name).is_dir()):  # a hub repository or a folder
        return _BUILT_IN["transformers"], catalogue.DETR
    raise FeddetError(f"model.name: there is no detector {name!r}; {suggest(name, known)}")
