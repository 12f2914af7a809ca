"""Updates as 32-bit integers, whose masked sum wraps around without losing anything."""

import logging

import numpy as np

from feddet.config.model import Config
from feddet.privacy.randomness import Words
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Tensors

log = logging.getLogger(__name__)

_LEVELS = 2.0**30  # half of what a sign leaves, so that rounding cannot overflow
_PARAMETER_RANGE = 16.0
_BUFFER_RANGE = 1024.0  # times the statistic itself, which may leap in a first round


class FixedPoint:
    """Both ends work the ranges out from the global weights that the round starts from.

    The clients' weights add up to at most 1, so the sum keeps within the range of its terms.
    """

    def __init__(self, schema: Schema, weights: Tensors, config: Config) -> None:
        self._layout = Layout(schema.trained())
        parameter_range = _PARAMETER_RANGE
        if config.strategy.name == "fedsgd":
            parameter_range = 1.1 * (config.train.clip_norm or _BUFFER_RANGE)
        if config.privacy.is_per_client:
            deviations = 1 + 8 * config.privacy.sigma
            parameter_range = deviations * config.privacy.clip_norm
        self._ranges = {
            name: np.float32(parameter_range)
            if schema.root[name].kind == Kind.PARAMETER
            else np.float32(_BUFFER_RANGE) * np.maximum(1, np.abs(weights[name]))
            for name in self._layout.shapes
        }

    def encode(self, delta: Tensors, weight: float) -> Words:
        row = np.empty(self._layout.size, np.int32)
        for name, part in self._layout.views(row).items():
            scaled = np.asarray(delta[name] * (np.float32(weight * _LEVELS) / self._ranges[name]))
            if max(scaled.max(initial=0), -scaled.min(initial=0)) > weight * _LEVELS:
                log.warning("%s moved further than the secure sum can carry, and is cut", name)
                scaled.clip(-weight * _LEVELS, weight * _LEVELS, out=scaled)
            np.rint(scaled, out=part, casting="unsafe")
        return row.view(np.uint32)

    def decode(self, total: Words, weight: float) -> Tensors:
        """The mean, given the sum of some encoded updates and the sum of their weights."""
        return {
            name: np.asarray(part.astype(np.float32) * (self._ranges[name] / (weight * _LEVELS)))
            for name, part in self._layout.views(total.view(np.int32)).items()
        }
