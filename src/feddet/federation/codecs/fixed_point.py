"""Updates as 32-bit integers, whose masked sum wraps around without losing anything."""

import logging
from typing import Any, Protocol

import numpy as np

from feddet.privacy.randomness import Words
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors

log = logging.getLogger(__name__)

_LEVELS = 2.0**30  # half of what a sign leaves, so that rounding cannot overflow
_BUFFER_RANGE = 1024.0  # times the statistic itself, which may leap in a first round


class SummableCodec(Protocol):
    """A linear code: the sum of its rows, modulo 2³², decodes to the sum of the updates.

    Both ends have the global `weights`, and the `grid`: small tensors that each sum sets for the
    next, which are empty at first. The shares of a sum's `clients` add up to at most 1.
    """

    size: int  # of a row

    def encode_term(
        self, update: Tensors, state: Tensors, weights: Tensors, grid: Tensors,
        share: float, clients: int,
    ) -> tuple[Words, Tensors]:  # fmt: skip
        """The row of `share` times the update, and the client's next state."""

    def decode_sum(
        self, total: Words, weights: Tensors, grid: Tensors, share: float
    ) -> tuple[Tensors, Tensors]:
        """The mean of the updates whose shares add up to `share`, and the next grid."""


class FixedPoint:
    """Both ends work the ranges out from the global weights, so it needs no grid."""

    def __init__(self, schema: Schema, shapes: Shapes, largest_value: float) -> None:
        self._layout, self._parameters = Layout(shapes), schema.shapes(Kind.PARAMETER)
        self._parameter_range, self.size = np.float32(largest_value), self._layout.size

    def encode_term(
        self, update: Tensors, state: Tensors, weights: Tensors, grid: Tensors,
        share: float, clients: int,
    ) -> tuple[Words, Tensors]:  # fmt: skip
        row, most = np.empty(self.size, np.int32), share * _LEVELS
        for name, part in self._layout.views(row).items():
            scaled = np.asarray(update[name] * (np.float32(most) / self._range(name, weights)))
            if max(scaled.max(initial=0), -scaled.min(initial=0)) > most:
                log.warning("%s moved further than the secure sum can carry, and is cut", name)
                scaled.clip(-most, most, out=scaled)
            np.rint(scaled, out=part, casting="unsafe")
        return row.view(np.uint32), state

    def decode_sum(
        self, total: Words, weights: Tensors, grid: Tensors, share: float
    ) -> tuple[Tensors, Tensors]:
        return {
            n: np.asarray(part.astype(np.float32) * (self._range(n, weights) / (share * _LEVELS)))
            for n, part in self._layout.views(total.view(np.int32)).items()
        }, grid

    def _range(self, name: str, weights: Tensors) -> Any:
        if name in self._parameters:
            return self._parameter_range
        return np.float32(_BUFFER_RANGE) * np.maximum(1, np.abs(weights[name]))
