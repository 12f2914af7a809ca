"""The global model's steps at a few bits a value: rotated, and rounded with no bias.

The scale is that of EDEN (Vargaftik et al., 2022). Every party, the aggregator too, takes the step
as it is decoded. Decoding is exact arithmetic, so their weights stay equal on any hardware.
"""

import math

import numpy as np

from feddet.federation.codecs.rotation import GAIN, Rotation, packed, unpacked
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

    def encode(self, step: Tensors) -> Tensors:
        small, row = np.empty(self._small.size, np.float32), np.zeros(self._rotation.size, "f4")
        for name, part in self._small.views(small).items():
            part[...] = step[name]
        scales = np.zeros(len(self._large.shapes), np.float32)
        for index, (name, part) in enumerate(self._large.views(row).items()):
            scales[index] = math.sqrt(square_norm(step[name]) / part.size)
            np.divide(step[name], scales[index] or 1, out=part)

        rotated, half = self._rotation.forward(row), 1 << self._bits - 1
        levels = np.floor(rotated * np.float32(1 / (GAIN * _SPACINGS[self._bits])))
        levels.clip(-half, half - 1, out=levels)
        # Each level stands for the middle of its cell.
        agreement = float(np.vdot(rotated, levels + np.float32(0.5)))
        scales *= np.float32(square_norm(row) / (agreement or 1))
        return {_SMALL: small, _SCALES: scales, LEVELS: packed(levels, self._bits)}

    def decode(self, coded: Tensors) -> Tensors:
        levels = unpacked(coded[LEVELS], self._bits, self._rotation.size)
        levels += np.float32(0.5)
        large = self._large.views(self._rotation.back(levels))
        for part, scale in zip(large.values(), coded[_SCALES], strict=True):
            part *= scale
        return self._small.views(coded[_SMALL]) | large
