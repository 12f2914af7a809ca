"""The global model's steps at a few bits a value: rotated, and rounded with no bias.

This is EDEN (Vargaftik et al., 2022), with a scale for each filter. Every party, the aggregator
too, takes the step as it is decoded. Decoding gives the same bytes on any hardware.
"""

from collections.abc import Collection

import numpy as np

from feddet.federation.codecs.rotation import GAIN, Rotation, packed, unpacked
from feddet.tensors.arrays import HOST, Array, Spread, beside, column_slices, in_turn
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors

LEVELS, _SCALES, _SMALL, _NUMBER = "step/levels", "step/scales", "step/small", "step/number"

# By bits: the even spacing that fits a normal value best, in deviations, and the share of its
# variance that rounding then loses (Max, 1960).
_GRIDS = {1: (1.596, 0.3634), 2: (0.996, 0.1188), 4: (0.335, 0.0115), 8: (0.031, 0.0001)}
_LEAST_SCALE = 1e-18  # whose square float32 still holds


class RoundedSteps:
    def __init__(
        self, schema: Schema, large: Shapes, bits: int, centred: Collection[str] = ()
    ) -> None:
        """The filters of the `centred` kernels are decoded with a sum of zero, as they are given.

        A filter's inputs have a mean of several deviations. So noise in its sum would shift its
        output further than all the rest of the noise does.
        """
        small = {n: shape for n, shape in schema.shapes(Kind.PARAMETER).items() if n not in large}
        self._small, self._large = Layout(small), Layout(large)
        # Pretrained filters differ a thousandfold in length.
        self._scales = Layout({name: (shape[0], 1) for name, shape in large.items()})
        self._rotation, self._bits, self._centred = Rotation(self._large.size), bits, centred

    def encode(
        self, step: Tensors, number: int, spread: Spread = in_turn
    ) -> tuple[Tensors, Tensors]:
        """The coded step, and what it decodes to.

        Each `number` has another rotation. Under one fixed rotation, an error that is fed back can
        line up with it, and then grows from step to step.
        """
        small, row = np.empty(self._small.size, np.float32), np.empty(self._rotation.size, "f4")
        for name, part in self._small.views(small).items():
            part[...] = step[name]
        parts, row[self._large.size :] = self._filters(row), 0
        wanted = {name: step[name].reshape(part.shape) for name, part in parts.items()}
        spacing, lost = _GRIDS[self._bits]

        def normalize(name: str) -> None:
            deviations = np.sqrt(_dots(wanted[name], wanted[name]) / wanted[name].shape[1])
            gains = 1 / (GAIN * spacing * deviations.clip(_LEAST_SCALE))
            np.multiply(wanted[name], gains, out=parts[name])

        spread(normalize, parts)
        levels, half = self._rotation.forward(row, spread, number), 1 << self._bits - 1

        def round_down(block: slice) -> None:
            np.floor(levels[block], out=levels[block]).clip(-half, half - 1, out=levels[block])

        spread(round_down, column_slices(len(levels)))
        words, row = packed(levels, self._bits), self._directions(levels, number, spread)
        found, scales = self._filters(row), np.empty(self._scales.size, np.float32)
        own_scales = self._scales.views(scales)

        def fit(name: str) -> None:
            # The least-squares scale, stretched to undo its bias. The stretch is under 2, so a
            # filter's error is always shorter than its step, and feeding it back is stable.
            best = _dots(wanted[name], found[name]) / _dots(found[name], found[name]).clip(1e-3)
            own_scales[name][:] = best / (1 - lost)
            found[name] *= own_scales[name]

        spread(fit, found)
        coded = {_SMALL: small, _SCALES: scales, LEVELS: words, _NUMBER: np.array(number)}
        return coded, self._small.views(small) | self._large.views(row)

    def decode(self, coded: Tensors, where: Array = HOST) -> dict[str, Array]:
        """On the device of `where`."""
        levels = unpacked(coded[LEVELS], self._bits, self._rotation.size, where)
        row = self._directions(levels, int(coded[_NUMBER]), in_turn)
        scales = self._scales.views(beside(where, coded[_SCALES]))
        for name, part in self._filters(row).items():
            part *= scales[name]
        return self._small.views(beside(where, coded[_SMALL])) | self._large.views(row)

    def _directions(self, levels: Array, number: int, spread: Spread) -> Array:
        """The row before its scales. It uses up `levels`."""
        levels += 0.5  # each stands for the middle of its cell
        parts = self._filters(row := self._rotation.back(levels, spread, number))

        def centre(name: str) -> None:
            # These are whole numbers, so any order gives the same sum.
            parts[name] -= parts[name].sum(1, keepdims=True) * (1 / parts[name].shape[1])

        spread(centre, [name for name in parts if name in self._centred])
        return row

    def _filters(self, row: Array) -> dict[str, Array]:
        """Each large tensor's part of a row, as (outputs, inputs)."""
        shapes = self._large.shapes
        return {n: row[place].reshape(shapes[n][0], -1) for n, place in self._large.places.items()}


def _dots(first: Array, second: Array) -> Array:
    """(outputs, 1), of two (outputs, inputs) matrices."""
    return np.vecdot(first, second)[:, None]
