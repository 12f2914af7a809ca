"""What the sites' images are like, as counts that add up, and the settings that follow from it.

Local partitions are counted as the run is set up, and invited sites in a secure sum. So a pilot on
one machine is given the settings that the deployment will be.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.config.loading import Settings
from feddet.config.model import Config
from feddet.config.training import USUAL_MOSAIC
from feddet.federation.step_plan import Sites, passes_to_converge
from feddet.privacy.randomness import Words

_BINS = 256
WORDS = 2 * _BINS
_SMALLEST_CROP, _CROP_MULTIPLE = 128, 32
_OBJECTS_PER_CROP = 2  # With more in an image, an epoch of crops would miss most of them.


@dataclass(frozen=True)
class Census:
    """Histograms of each box's long side, and of each image's short side.

    Both are as a share of the image's long side.
    """

    row: Words  # (WORDS,)

    @classmethod
    def of(cls, box_sides: NDArray[Any], image_sides: NDArray[Any]) -> "Census":
        counts = [np.histogram(s.clip(0, 1), _BINS, (0, 1))[0] for s in (box_sides, image_sides)]
        return cls(np.concatenate(counts).astype(np.uint32))

    def augmentation(self, config: Config) -> Settings:
        (boxes, images), size = self.row.reshape(2, _BINS), config.train.image_size
        crop, mosaic = 0, USUAL_MOSAIC
        if boxes.any() and _quantile(boxes, 0.5) > 0.5:
            mosaic = 0  # A mosaic would shrink large objects to a size that is never scored.
        elif 0 < boxes.sum() <= _OBJECTS_PER_CROP * images.sum():
            side = math.ceil(1.5 * size * _quantile(boxes, 0.9) / _CROP_MULTIPLE) * _CROP_MULTIPLE
            side = max(_SMALLEST_CROP, side)
            crop = side if 3 * side**2 <= size**2 * _quantile(images, 0.5) else 0
        augment = config.train.augment
        return {
            "train.augment.crop": crop if augment.crop == "auto" else augment.crop,
            "train.augment.mosaic": mosaic if augment.mosaic is None else augment.mosaic,
        }


def is_awaited(config: Config) -> bool:
    augment = config.train.augment
    return "auto" in (augment.crop, config.train.epochs) or augment.mosaic is None


def length(sites: Sites, config: Config) -> Settings:
    """That of a run that was given none."""
    if config.train.epochs != "auto":
        return {}
    passes = max(passes_to_converge(sites, config.rounds), round(1 / config.participation.share))
    return {"train.epochs": passes, "epochs": config.rounds * passes * config.participation.share}


def _quantile(counts: Words, share: float) -> float:
    """The middle of its bin."""
    below = counts.cumsum(dtype=np.int64)
    return (int(np.searchsorted(below, share * below[-1])) + 0.5) / _BINS
