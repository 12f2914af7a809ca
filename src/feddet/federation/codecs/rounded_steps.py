"""The global model's steps at a few bits a value: rotated, and rounded with no bias.

The scale is that of EDEN (Vargaftik et al., 2022). Every party, the aggregator too, takes the step
as it is decoded. Decoding is exact arithmetic, so their weights stay equal on any hardware.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from feddet.federation.codecs.rotation import GAIN, Rotation, packed, unpacked
from feddet.tensors.arrays import HOST, Array, Spread, beside, column_slices, in_turn
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors, square_norm

LEVELS, _SCALES, _SMALL = "step/levels", "step/scales", "step/small"

# By bits, the even spacing that fits a normal value best, in deviations (Max, 1960).
_SPACINGS = {1: 1.596, 2: 0.996, 4: 0.335, 8: 0.031}
_LEAST_SCALE = 1e-18  # whose square float32 still holds


class RoundedSteps:
    def __init__(
        self, schema: Schema, large: Shapes, bits: int, centred: Collection[str] = ()
    ) -> None:
        """The filters of the `centred` kernels are decoded with a sum of zero, as they are given.

        A filter's inputs have a mean of several deviations. So noise in its sum would shift its
        output further than all the rest of the noise does.
        """
        self._centred = centred
        small = {n: shape for n, shape in schema.shapes(Kind.PARAMETER).items() if n not in large}
        self._small, self._large, self._bits = Layout(small), Layout(large), bits
        # Each filter has a scale of its own, since pretrained ones differ a thousandfold in length.
        self._scales = Layout({name: (shape[0], 1) for name, shape in large.items()})
        self._rotation = Rotation(self._large.size)

    def encode(self, step: Tensors, spread: Spread = in_turn) -> Tensors:
        small, row = np.empty(self._small.size, np.float32), np.empty(self._rotation.size, "f4")
        for name, part in self._small.views(small).items():
            part[...] = step[name]
        parts, row[self._large.size :] = self._filters(row), 0
        own_scales = self._scales.views(scales := np.empty(self._scales.size, np.float32))

        def normalize(name: str) -> None:
            filters, scale = step[name].reshape(parts[name].shape), own_scales[name]
            scale[:, 0] = np.sqrt(np.vecdot(filters, filters) / filters.shape[1])
            np.multiply(filters, 1 / scale.clip(_LEAST_SCALE), out=parts[name])

        spread(normalize, parts)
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
        parts = self._filters(row := self._rotation.back(levels, spread))
        scales = self._scales.views(beside(where, coded[_SCALES]))

        def finish(name: str) -> None:
            part = parts[name]
            if name in self._centred:  # These are whole numbers, so any order gives the same sum.
                part -= part.sum(1, keepdims=True) * (1 / part.shape[1])
            part *= scales[name]

        spread(finish, parts)
        return self._small.views(beside(where, coded[_SMALL])) | self._large.views(row)

    def _filters(self, row: Array) -> dict[str, Array]:
        """Each large tensor's part of a row, as (outputs, inputs)."""
        shapes = self._large.shapes
        return {n: row[place].reshape(shapes[n][0], -1) for n, place in self._large.places.items()}
