"""Gradients at a few bits a value, in a linear code whose sum can be taken under masks.

Muon gives a gradient's faint directions as much weight as its strong ones, so white rounding noise
would swamp them. A client therefore whitens each large matrix first, by the covariance of earlier
sums. Rounding then adds noise of the gradient's own shape, as a slightly smaller batch would.

All clients round on one grid, which spans five deviations of the *sum* each way, and the sum is
taken modulo that span (Bonawitz et al., 2019). A sum that wraps around is only more such noise, and
widens the next grid. Rounding is unbiased, so a client keeps no error-feedback residual.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.federation.codecs.fixed_point import FixedPoint
from feddet.federation.codecs.rotation import GAIN, Rotation, Row, packed, unpacked, word_count
from feddet.privacy.randomness import Words
from feddet.tensors.files import with_prefix
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors, square_norm

SCALES, WHITENING = "grid/scales", "grid/whitening"

_SPAN = 10  # of the grid, in predicted deviations of the sum
# Of the deviation that a client's share leads one to expect: in one matrix, and in all together.
_MOST_IN_A_MATRIX, _MOST_IN_ALL = 6.0, 3.0
_SCALE_RATE, _COVARIANCE_RATE = 0.5, 0.2  # of the running means
_MOST_SHRINKAGE = 16  # of a scale, in one step
_FINEST_BITS = 12  # more make the grid wider instead
_LEAST_SCALE = 1e-4  # of the largest, so that a layer that has long had no gradient can return
_DAMPING = 3e-3  # of a covariance's mean diagonal
_STEPS_A_WHITENING = 8  # each takes as many bytes as half a gradient


class WhitenedGradients:
    """The aggregator's state holds the *grid*, which is the part that clients need to know."""

    def __init__(self, schema: Schema, large: Shapes, largest_value: float) -> None:
        small = {n: shape for n, shape in schema.shapes(Kind.PARAMETER).items() if n not in large}
        self._small = FixedPoint(schema, small, largest_value)
        self._large = Layout(large)
        self._rotation = Rotation(self._large.size)
        sides = {n: min(s[0], math.prod(s[1:])) for n, s in self._large.shapes.items()}
        self._lower = {name: np.tri(side, dtype=bool) for name, side in sides.items()}
        self._triangles = Layout({n: (side * (side + 1) // 2,) for n, side in sides.items()})
        self._first_scale = largest_value / math.sqrt(self._large.size or 1) / 2
        # No honest sum needs more, and garbage would otherwise widen the grid without end.
        sizes = [math.prod(shape) for shape in self._large.shapes.values()]
        self._most_scales = largest_value / np.sqrt(_DAMPING * np.array(sizes))
        self._unpacked: tuple[object, Tensors] = None, {}

    def size(self, bits: int) -> int:
        """Of a row, in words."""
        return self._small.size + word_count(self._rotation.size, bits)

    def first_state(self) -> Tensors:
        identities = {n: np.eye(len(lower), dtype=np.float32) for n, lower in self._lower.items()}
        return {
            "sums": np.array(0),
            SCALES: np.full(len(identities), self._first_scale, np.float32),
            **with_prefix("covariance/", identities),
            **self._factors(identities),
        }

    def encode_term(
        self, gradient: Tensors, grid: Tensors, share: float, bits: int, rng: np.random.Generator
    ) -> Words:
        """The row of `share` times the gradient."""
        row, whitening = np.zeros(self._rotation.size, np.float32), self._whitening(grid)
        expected = math.sqrt(share)
        for (name, part), scale in zip(self._matrices(row), grid[SCALES], strict=True):
            part[:] = (whitening[name] * np.float32(expected / scale)) @ _wide(gradient[name])
            if (deviation := _deviation(part)) > _MOST_IN_A_MATRIX:
                part *= np.float32(_MOST_IN_A_MATRIX / deviation)
        deviation, spacing = _deviation(row), _spacing(bits) / expected
        levels = self._rotation.forward(row)
        levels *= np.float32(_MOST_IN_ALL / max(deviation, _MOST_IN_ALL) / (GAIN * spacing))
        if deviation < spacing / 2:  # rounded to the nearest level, so small a term would vanish
            levels += rng.random(len(levels), np.float32) - np.float32(0.5)
        small, _ = self._small.encode_term(gradient, {}, {}, {}, share, clients=1)
        return np.concatenate([small, packed(np.rint(levels, out=levels), bits)])

    def decode_sum(self, total: Words, state: Tensors, share: float, bits: int) -> Tensors:
        """The mean of the gradients whose shares add up to `share`."""
        mean = dict(self._small.decode_sum(total[: self._small.size], {}, {}, share)[0])
        row = self._rotation.back(unpacked(total[self._small.size :], bits, self._rotation.size))
        unit = _spacing(bits) / (GAIN * share)
        for (name, part), scale in zip(self._matrices(row), state[SCALES], strict=True):
            mean[name] = np.empty(self._large.shapes[name], np.float32)
            _wide(mean[name])[:] = (state[f"colouring/{name}"] * np.float32(unit * scale)) @ part
        return mean

    def next_state(self, mean: Tensors, state: Tensors) -> Tensors:
        """The grid for the sum after this one. Its whitening is a new array only if it changes."""
        sums, whitening = int(state["sums"]) + 1, self._whitening(state)
        covariances, variances = {}, np.zeros(len(self._lower))
        for index, name in enumerate(self._lower):
            matrix, before = _wide(mean[name]), state[f"covariance/{name}"]
            gram = (matrix @ matrix.T).astype(np.float64)
            variances[index] = np.vdot(whitening[name] @ gram, whitening[name]) / matrix.size
            # Each sum counts alike, so that one large gradient does not hide the usual directions.
            latest = gram * (len(gram) / trace) if (trace := gram.trace()) else before
            rate = max(_COVARIANCE_RATE, 1 / sums)
            covariances[name] = (before + rate * (latest - before)).astype(np.float32)

        # The mean is geometric, or one large gradient would leave the grid too coarse for long.
        growth = (np.sqrt(variances.clip(0)) / state[SCALES]).clip(1 / _MOST_SHRINKAGE)
        scales = state[SCALES] * growth ** max(_SCALE_RATE, min(1, 4 / sums))
        least = max(_LEAST_SCALE * scales.max(initial=0), _LEAST_SCALE**2 * self._first_scale)
        is_due = sums % _STEPS_A_WHITENING == 0 or sums in (1, 2, 4, 12)
        return {
            **state,
            "sums": np.array(sums),
            SCALES: scales.clip(least, self._most_scales).astype(np.float32),
            **with_prefix("covariance/", covariances),
            **(self._factors(covariances) if is_due else {}),
        }

    def _matrices(self, row: Row) -> Iterator[tuple[str, Row]]:
        """Each large tensor's part of a row, with its shorter side first."""
        for name, lower in self._lower.items():
            yield name, row[self._large.places[name]].reshape(len(lower), -1)

    def _factors(self, covariances: Tensors) -> Tensors:
        """The whitening L⁻¹, of each covariance LLᵀ, and the inverse of that as it is rounded."""
        triangles, colouring = np.empty(self._triangles.size, np.float16), {}
        for name, part in self._triangles.views(triangles).items():
            damped = covariances[name] + _DAMPING * np.eye(len(covariances[name]))
            whitening = np.tril(np.linalg.inv(np.linalg.cholesky(damped))).astype(np.float16)
            part[:] = whitening[self._lower[name]]
            colouring[name] = np.linalg.inv(whitening.astype(np.float64)).astype(np.float32)
        return {WHITENING: triangles, **with_prefix("colouring/", colouring)}

    def _whitening(self, grid: Tensors) -> Tensors:
        source, matrices = self._unpacked
        if source is not grid[WHITENING]:
            matrices = {n: np.zeros(lower.shape, np.float32) for n, lower in self._lower.items()}
            for name, part in self._triangles.views(grid[WHITENING]).items():
                matrices[name][self._lower[name]] = part
            self._unpacked = grid[WHITENING], matrices
        return matrices


def _spacing(bits: int) -> float:
    return _SPAN / (1 << min(bits, _FINEST_BITS))


def _wide(tensor: NDArray[Any]) -> NDArray[Any]:
    """A view as an (outputs, inputs) matrix, or as its transpose if that is the wider."""
    matrix = tensor.reshape(len(tensor), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _deviation(array: NDArray[Any]) -> float:
    return math.sqrt(square_norm(array) / (array.size or 1))
