"""What each kind of differential privacy rules out, since no noise would cover it."""

from typing import NamedTuple

from feddet.federation.stage import Trait

_WITHHELD = {
    Trait.LOSSES: "the losses are withheld",
    Trait.IMAGE_COUNTS: "a site's image and step counts are withheld",
    Trait.CLASS_COUNTS: "class counts are withheld",
    Trait.SITE_SCORES: "a site's scores are withheld",
    Trait.BATCHNORM_STATISTICS: "those are withheld, so it is frozen from round 1",
}
PER_IMAGE = _WITHHELD | {Trait.MIXES_IMAGES: "each image's effect must be clipped alone"}
PER_CLIENT = _WITHHELD | {
    Trait.VARIATE: "no noise covers that",
    Trait.DIVERGENCE: "failing would tell of the images",
}
# Under masks each client adds only a part of the noise, so the sum must be of what was noised.
NOISE_UNDER_MASKS = {Trait.LOSSY: "the clients' parts of the noise must add up exactly"}


class DpSgd(NamedTuple):
    sample_rate: float
    clip_norm: float
    sigma: float
