"""Gradients at a few bits a value, in a linear code whose sum can be taken under masks.

Muon gives a gradient's faint directions as much weight as its strong ones, so white rounding noise
would swamp them. A client therefore whitens each large matrix first, by the covariance of earlier
sums. Rounding then adds noise of the gradient's own shape, as a slightly smaller batch would.

All clients round on one grid, which spans 4.5 deviations of the *sum* each way, and the sum is
taken modulo that span (Bonawitz et al., 2019). A sum that wraps around is only more such noise, and
widens the next grid. Rounding is unbiased, so a client keeps no error-feedback residual.
"""

import math
from collections.abc import Mapping

import numpy as np

from feddet.federation.codecs.fixed_point import FixedPoint
from feddet.federation.codecs.rotation import GAIN, Rotation, base_of, packed, unpacked, word_count
from feddet.privacy.randomness import Words
from feddet.tensors.arrays import (
    HOST,
    Array,
    Spread,
    beside,
    empty_beside,
    in_turn,
    library_of,
    on_host,
)
from feddet.tensors.files import with_prefix
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors

SCALES, WHITENING = "grid/scales", "grid/whitening"

_SPAN = 9  # of the grid, in predicted deviations of the sum
# Of the deviation that a client's share leads one to expect: in one matrix, and in all together.
_MOST_IN_A_MATRIX, _MOST_IN_ALL = 6.0, 3.0
_SCALE_RATE, _COVARIANCE_RATE = 0.5, 0.2  # of the running means
_MOST_SHRINKAGE = 16  # of a scale, in one step
_MOST_LEVELS = 4096  # more make the grid wider instead
_LEAST_SCALE = 1e-4  # of the largest, so that a layer that has long had no gradient can return
_DAMPING = 3e-3  # of a covariance's mean diagonal
_LEAST_TRACE = 1e-30  # of a sum's Gram matrix, under which float32 keeps no direction
_STEPS_A_WHITENING = 8  # each takes as many bytes as half a gradient


class WhitenedGradients:
    """The aggregator's state holds the *grid*, which is the part that clients need to know."""

    def __init__(self, schema: Schema, large: Shapes, largest_value: float) -> None:
        small = {n: shape for n, shape in schema.shapes(Kind.PARAMETER).items() if n not in large}
        self._small = FixedPoint(schema, small, largest_value)
        self._small_layout, self._large = Layout(small), Layout(large)
        self._rotation = Rotation(self._large.size)
        sides = {n: min(s[0], math.prod(s[1:])) for n, s in self._large.shapes.items()}
        self._lower = {name: np.tri(side, dtype=bool) for name, side in sides.items()}
        self._triangles = Layout({n: (side * (side + 1) // 2,) for n, side in sides.items()})
        self._first_scale = largest_value / math.sqrt(self._large.size or 1) / 2
        # No honest sum needs more, and garbage would otherwise widen the grid without end.
        self._sizes = np.array([math.prod(shape) for shape in self._large.shapes.values()])
        self._most_scales = largest_value / np.sqrt(_DAMPING * self._sizes)
        self._unpacked: tuple[object, object, Mapping[str, Array]] = None, None, {}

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
        self,
        gradient: Mapping[str, Array],
        grid: Tensors,
        share: float,
        bits: int,
        rng: np.random.Generator,
    ) -> Words:
        """The row of `share` times the gradient, worked out on the gradient's device."""
        library = library_of(where := next(iter(gradient.values())))
        row, whitening = empty_beside(where, self._rotation.size), self._whitening(grid, where)
        row[self._large.size :] = 0
        parts, expected = self._matrices(row), math.sqrt(share)
        for name, part in parts.items():
            library.matmul(whitening[name], _wide(gradient[name]), out=part)
        # All that the host needs comes in one piece, since each wait leaves a GPU idle.
        pieces = [gradient[name].reshape(-1) for name in self._small_layout.shapes]
        pieces += [library.linalg.norm(part).reshape(1) for part in parts.values()]
        small, norms = np.split(on_host(library.concat(pieces)), [self._small_layout.size])

        gains = expected / grid[SCALES].astype(np.float64)
        gains /= (gains * norms / np.sqrt(self._sizes) / _MOST_IN_A_MATRIX).clip(1)
        deviation = float(np.linalg.norm(gains * norms)) / math.sqrt(len(row) or 1)
        spacing = _spacing(bits) / expected
        gains *= _MOST_IN_ALL / max(deviation, _MOST_IN_ALL) / (GAIN * spacing)
        for part, gain in zip(parts.values(), gains.tolist(), strict=True):
            part *= gain
        levels = self._rotation.forward(row)
        if deviation < spacing / 2:  # rounded to the nearest level, so small a term would vanish
            levels += beside(where, rng.random(len(levels), np.float32)) - 0.5
        exact, _ = self._small.encode_term(self._small_layout.views(small), {}, {}, {}, share, 1)
        return np.concatenate([exact, packed(library.round(levels, out=levels), bits)])

    def decode_sum(
        self, total: Words, state: Tensors, share: float, bits: int, spread: Spread = in_turn
    ) -> Tensors:
        """The mean of the gradients whose shares add up to `share`."""
        small, _ = self._small.decode_sum(total[: self._small.size], {}, {}, share)
        levels = unpacked(total[self._small.size :], bits, self._rotation.size, spread=spread)
        parts = self._matrices(self._rotation.back(levels, spread))
        gains = dict(zip(parts, state[SCALES] * (_spacing(bits) / (GAIN * share)), strict=True))

        def coloured(name: str) -> Array:
            mean = np.empty(self._large.shapes[name], np.float32)
            np.matmul(state[f"colouring/{name}"] * gains[name], parts[name], out=_wide(mean))
            return mean

        return {**small, **dict(zip(parts, spread(coloured, parts), strict=True))}

    def next_state(self, mean: Tensors, state: Tensors, spread: Spread = in_turn) -> Tensors:
        """The grid for the sum after this one. Its whitening is a new array only if it changes."""
        sums, whitening = int(state["sums"]) + 1, self._whitening(state, HOST)
        covariances, rate = {}, max(_COVARIANCE_RATE, 1 / sums)

        def whitened_variance(name: str) -> float:
            matrix, before = _wide(mean[name]), state[f"covariance/{name}"]
            gram = matrix @ matrix.T
            # Each sum counts alike, so that one large gradient does not hide the usual directions.
            trace = float(gram.trace())
            latest = gram * (len(gram) / trace) if trace > _LEAST_TRACE else before
            covariances[name] = before + rate * (latest - before)
            return float(np.vdot(whitening[name] @ gram, whitening[name]) / matrix.size)

        variances = np.array(spread(whitened_variance, self._lower))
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
            **(self._factors(covariances, spread) if is_due else {}),
        }

    def _matrices(self, row: Array) -> dict[str, Array]:
        """Each large tensor's part of a row, with its shorter side first."""
        places = self._large.places
        return {n: row[places[n]].reshape(len(lower), -1) for n, lower in self._lower.items()}

    def _factors(self, covariances: Tensors, spread: Spread = in_turn) -> Tensors:
        """The whitening L⁻¹, of each covariance LLᵀ, and the inverse of that as it is rounded."""
        parts = self._triangles.views(triangles := np.empty(self._triangles.size, np.float16))

        def colouring(name: str) -> tuple[str, Array]:
            damped = covariances[name] + _DAMPING * np.eye(len(covariances[name]))
            whitening = _lower_inverse(np.linalg.cholesky(damped)).astype(np.float16)
            parts[name][:] = whitening[self._lower[name]]
            inverse = _lower_inverse(whitening.astype(np.float64))
            return f"colouring/{name}", inverse.astype(np.float32)

        return {WHITENING: triangles, **dict(spread(colouring, parts))}

    def _whitening(self, grid: Tensors, where: Array) -> Mapping[str, Array]:
        source, kind, matrices = self._unpacked
        if source is not grid[WHITENING] or kind is not type(where):
            matrices = {n: np.zeros(lower.shape, np.float32) for n, lower in self._lower.items()}
            for name, part in self._triangles.views(grid[WHITENING]).items():
                matrices[name][self._lower[name]] = part
            matrices = {name: beside(where, matrix) for name, matrix in matrices.items()}
            self._unpacked = grid[WHITENING], type(where), matrices
        return matrices


def _lower_inverse(lower: Array) -> Array:
    """Of a lower triangle, by blocks. NumPy's general inverse takes several times as long."""
    if (half := len(lower) // 2) < 24:
        return np.tril(np.linalg.inv(lower))
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = first = _lower_inverse(lower[:half, :half])
    inverse[half:, half:] = last = _lower_inverse(lower[half:, half:])
    inverse[half:, :half] = -last @ lower[half:, :half] @ first
    return inverse


def _spacing(bits: int) -> float:
    return _SPAN / min(base_of(bits), _MOST_LEVELS)


def _wide(tensor: Array) -> Array:
    """A view as an (outputs, inputs) matrix, or as its transpose if that is the wider."""
    matrix = tensor.reshape(len(tensor), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
