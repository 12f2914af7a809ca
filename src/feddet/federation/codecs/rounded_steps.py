"""The global model's steps at a few bits a value: rotated, and rounded with no bias.

The scale is that of EDEN (Vargaftik et al., 2022). Every party, the aggregator too, takes the step
as it is decoded. Decoding is exact arithmetic, so their weights stay equal on any hardware.
"""

import math

import numpy as np
from numpy.typing import NDArray

from feddet.federation.codecs.rotation import GAIN, Rotation, packed, unpacked
from feddet.tensors.arrays import HOST, Array, Spread, beside, column_slices, in_turn
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors, square_norm

LEVELS, _SCALES, _SMALL = "step/levels", "step/scales", "step/small"

# By bits, the even spacing that fits a normal value best, in deviations (Max, 1960).
_SPACINGS = {1: 1.596, 2: 0.996, 4: 0.335, 8: 0.031}


class RoundedSteps:
    def __init__(self, schema: Schema, large: Shapes, bits: int) -> None:
        small = {n: shape for n, shape in schema.shapes(Kind.PARAMETER).items() if n not in large}
        self._small, self._large, self._bits = Layout(small), Layout(large), bits
        self._rotation = Rotation(self._large.size)

    def encode(self, step: Tensors, spread: Spread = in_turn) -> Tensors:
        small, row = np.empty(self._small.size, np.float32), np.empty(self._rotation.size, "f4")
        for name, part in self._small.views(small).items():
            part[...] = step[name]
        parts, row[self._large.size :] = self._large.views(row), 0

        def normalize(name: str) -> float:
            scale = math.sqrt(square_norm(step[name]) / parts[name].size)
            np.multiply(step[name], np.float32(1 / (scale or 1)), out=parts[name])
            return scale

        scales = np.array(spread(normalize, parts), np.float32)
        rotated, half = self._rotation.forward(row, spread), 1 << self._bits - 1

        def round_down(block: slice) -> NDArray[np.float64]:
            """In place of the row. Each level stands for the middle of its cell."""
            levels, square = row[block], square_norm(row[block])
            np.multiply(rotated[block], np.float32(1 / (GAIN * _SPACINGS[self._bits])), out=levels)
            np.floor(levels, out=levels).clip(-half, half - 1, out=levels)
            return np.array([square, np.vdot(rotated[block], levels + np.float32(0.5))])

        square, agreement = sum(spread(round_down, column_slices(len(row))), np.zeros(2))
        scales *= np.float32(square / (agreement or 1))
        return {_SMALL: small, _SCALES: scales, LEVELS: packed(row, self._bits)}

    def decode(
        self, coded: Tensors, where: Array = HOST, spread: Spread = in_turn
    ) -> dict[str, Array]:
        """On the device of `where`."""
        levels = unpacked(coded[LEVELS], self._bits, self._rotation.size, where, spread)
        levels += 0.5
        large = self._large.views(self._rotation.back(levels, spread))
        for part, scale in zip(large.values(), coded[_SCALES].tolist(), strict=True):
            part *= scale
        return self._small.views(beside(where, coded[_SMALL])) | large
