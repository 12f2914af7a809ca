"""Privacy for a whole client: its update, clipped and noised (McMahan et al., 2018)."""

import math

import numpy as np

from feddet.config.protection import PrivacyConfig
from feddet.privacy.randomness import add_gaussian
from feddet.tensors.schema import Kind, Schema, Tensors, square_norm


def privatized(delta: Tensors, schema: Schema, privacy: PrivacyConfig, sharers: int) -> Tensors:
    """`sharers` clients add a part of the noise each, where no sum of fewer is ever opened.

    Buffers are withheld. A delta that is not finite counts as none, since failing would tell.
    """
    parameters = schema.shapes(Kind.PARAMETER)
    norm = math.sqrt(sum(square_norm(delta[name]) for name in parameters))
    covered = {name: np.zeros(shape, np.float32) for name, shape in schema.trained().items()}
    for name in parameters:
        if math.isfinite(norm):
            covered[name] += delta[name] * (privacy.clip_norm / max(norm, privacy.clip_norm))
        add_gaussian(covered[name], privacy.sigma * privacy.clip_norm / math.sqrt(sharers))
    return covered


def largest_norm(schema: Schema, privacy: PrivacyConfig) -> float:
    """That a privatized update exceeds with no chance worth the name."""
    size = sum(map(math.prod, schema.shapes(Kind.PARAMETER).values()))
    return privacy.clip_norm * (1 + privacy.sigma * (math.sqrt(size) + 10))
