"""The preset `int8`: each large parameter as bytes on an even grid, and the rest as float32.

Alone, a payload carries its own scale for each tensor. In a secure sum all clients must round on
one grid, whose range is the mean of the ranges that they needed in the round before. What a range
cuts off goes into the residual, so a poor guess delays an update and loses none of it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.federation.codecs.base import Contents, LossyCodec, StepBits
from feddet.federation.codecs.fixed_point import FixedPoint, SummableCodec
from feddet.privacy.randomness import Words
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Tensors

_LEVELS = 127
_TINY = np.float32(1e-12)
# Four signed bytes share a word. With this bias taken off, a sum of words is the sum of each byte,
# since a negative byte borrows from the next just what the bias gives back.
_BIAS = np.uint32(0x80808080)
_MOST_GROWTH, _MOST_SHRINKAGE = 64, 1024  # of a range, in one round
_GROWTH_LEVELS = 2**24


class Int8(LossyCodec):
    most_clients = 16  # they share the levels out, so with more each would round too coarsely
    steps_kept = 4
    step_bits = StepBits(8, 8)

    def coded_form(self) -> Contents:
        values = {n: ("I8" if n in self.large else "F32", s) for n, s in self.shapes.items()}
        return values | {f"scale/{name}": ("F32", ()) for name in self.large}

    def compress(self, tensors: Tensors) -> Tensors:
        coded = dict(tensors)
        for name in self.large:
            coded[f"scale/{name}"] = scale = np.asarray(_peak(tensors[name]) / _LEVELS)
            coded[name] = np.rint(tensors[name] / scale).astype(np.int8)
        return coded

    def decompress(self, coded: Tensors) -> Iterator[tuple[str, NDArray[Any]]]:
        for name in self.shapes:
            yield name, coded[name] * coded[f"scale/{name}"] if name in self.large else coded[name]

    def summable(self, largest_value: float) -> SummableCodec:
        return _Summable(self, largest_value)


class _Summable:
    """A row holds the small tensors in fixed point, a word for each range, and then the bytes."""

    def __init__(self, codec: Int8, largest_value: float) -> None:
        small = {name: shape for name, shape in codec.shapes.items() if name not in codec.large}
        self._small = FixedPoint(codec.schema, small, largest_value)
        self._large = Layout({name: codec.shapes[name] for name in codec.large})
        self._ends = [self._small.size, self._small.size + len(codec.large)]
        self.size = self._ends[1] + -(-self._large.size // 4)

    def encode_term(
        self, update: Tensors, state: Tensors, weights: Tensors, grid: Tensors,
        share: float, clients: int,
    ) -> tuple[Words, Tensors]:  # fmt: skip
        row, residual = np.zeros(self.size, np.uint32), {}
        small, growths, words = np.split(row, self._ends)
        small[:] = self._small.encode_term(update, {}, weights, {}, share, clients)[0]
        limit = 1 + int((_LEVELS - clients) * share)  # so that no sum leaves a byte's range
        for index, (name, levels) in enumerate(self._large.views(words.view(np.int8)).items()):
            due, span = update[name] + state.get(name, 0), self._range(name, weights, grid)
            step = span / np.float32(_LEVELS * share)
            levels[...] = np.rint(due / step).clip(-limit, limit)
            residual[name] = due - levels * step
            growths[index] = share * _GROWTH_LEVELS * min(float(_peak(due) / span), _MOST_GROWTH)
        words[:] = (words ^ _BIAS) - _BIAS
        return row, residual

    def decode_sum(
        self, total: Words, weights: Tensors, grid: Tensors, share: float
    ) -> tuple[Tensors, Tensors]:
        small, growths, words = np.split(total, self._ends)
        mean, next_grid = dict(self._small.decode_sum(small, weights, {}, share)[0]), {}
        sums = self._large.views(((words + _BIAS) ^ _BIAS).view(np.int8))
        for growth, (name, levels) in zip(growths / _GROWTH_LEVELS, sums.items(), strict=True):
            span = self._range(name, weights, grid)
            mean[name] = levels * (span / np.float32(_LEVELS * share))
            factor = np.clip(growth / share, 1 / _MOST_SHRINKAGE, _MOST_GROWTH)
            next_grid[name] = np.asarray(max(span * factor, _TINY), np.float32)
        return mean, next_grid

    def _range(self, name: str, weights: Tensors, grid: Tensors) -> np.float32:
        """The first guess is that a tensor moves by up to a tenth of its largest weight."""
        return np.float32(grid[name] if grid else np.maximum(_peak(weights[name]) / 10, 1e-3))


def _peak(array: NDArray[Any]) -> np.float32:
    return np.float32(max(array.max(), -array.min(), _TINY))
