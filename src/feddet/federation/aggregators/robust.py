"""Rules that combine updates so that a few bad ones cannot take over.

None believes what a client claims of its images or steps. They do believe one that asks to count
for less, as a self-labelling site does, since that can gain it nothing. Buffers are judged apart
from parameters, since BatchNorm's variances are larger by far, and would hide whatever was done to
the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.config.model import Config
from feddet.federation.aggregators.mean import Contribution, Mean
from feddet.federation.codecs.base import Codec
from feddet.federation.stage import ServerRound, Trait
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Shapes, Tensors, square_norm

# Of the median norm. An honest client with four times the usual steps moves about twice as far.
CLIP_FACTOR = 2.0

Contributions = Sequence[Contribution]


class _Robust(Mean):
    traits = {Trait.OWN_UPDATE: "a robust rule must see each update"}
    rules_out = {Trait.VARIATE: "that would get past it"}

    def __init__(self, config: Config, codec: Codec) -> None:
        super().__init__(config, codec)
        self._most_faulty = config.defence.faulty
        self._parameters = codec.schema.shapes(Kind.PARAMETER)
        self._buffers = codec.schema.shapes(Kind.BUFFER, Kind.VARIANCE)

    @staticmethod
    def fewest_clients(faulty: int) -> int:
        return 2 * faulty + 1

    def _faulty(self, contributions: Contributions) -> int:
        """There may be fewer updates than the rule needs, if the gate has left some out."""
        return min(self._most_faulty, (len(contributions) - 1) // 2)

    def _columns(
        self, contributions: Contributions, layout: Layout, now: ServerRound
    ) -> Iterable[NDArray[Any]]:
        assert now.columns
        return now.columns([self.codec.decode(each.payload) for each in contributions], layout)

    def _mean(self, contributions: Contributions, factors: Mapping[str, list[float]]) -> Tensors:
        """Of the tensors that `factors` names, each with a factor for each update."""
        total: dict[str, NDArray[Any]] = {}
        weight = sum(each.weight for each in contributions)
        for index, each in enumerate(contributions):
            for name, array in self.codec.decode(each.payload):
                if name in factors:
                    term = array * np.float32(factors[name][index] * each.weight / weight)
                    total.setdefault(name, np.zeros(array.shape, np.float32))[...] += term
        return total


class ClippedMean(_Robust):
    """Norm clipping (Sun et al., 2019), with a bound that the round's own updates set."""

    def aggregate(
        self, contributions: Contributions, state: Tensors, now: ServerRound
    ) -> tuple[Tensors, Tensors]:
        squares = np.zeros((2, len(contributions)))  # of the parameters, and of the buffers
        for index, each in enumerate(contributions):
            for name, array in self.codec.decode(each.payload):
                squares[int(name in self._buffers), index] += square_norm(array)
        factors: dict[str, list[float]] = {}
        for shapes, norms in zip((self._parameters, self._buffers), np.sqrt(squares), strict=True):
            bound = CLIP_FACTOR * median_low(norms)
            clipping = [bound / norm if norm > bound else 1 for norm in norms]
            factors |= dict.fromkeys(shapes, clipping)
        return self._mean(contributions, factors), state


class TrimmedMean(_Robust):
    """Each coordinate's mean without its f highest and f lowest values (Yin et al., 2018).

    Those are dropped whatever they weigh, so the result lies within the honest values.
    """

    rules_out = {**_Robust.rules_out, Trait.SPARSE: "so is their middle"}
    scratch_copies = 1

    def aggregate(
        self, contributions: Contributions, state: Tensors, now: ServerRound
    ) -> tuple[Tensors, Tensors]:
        return self._trimmed(contributions, self.codec.shapes, now), state

    def _trimmed(self, contributions: Contributions, shapes: Shapes, now: ServerRound) -> Tensors:
        layout, faulty = Layout(shapes), self._faulty(contributions)
        kept = slice(faulty, len(contributions) - faulty)
        weights = np.array([each.weight for each in contributions], np.float32)
        row, done = np.empty(layout.size, np.float32), 0
        for block in self._columns(contributions, layout, now):
            means, done = row[done : done + block.shape[1]], done + block.shape[1]
            if (weights == 1).all():  # the usual case, which needs no slow argsort
                block.sort(axis=0)
                block[kept][self._masses(weights[kept]) > 0].mean(axis=0, out=means)
            else:
                order = block.argsort(axis=0, kind="stable")[kept]
                values, masses = np.take_along_axis(block, order, 0), self._masses(weights[order])
                means[:] = np.average(values, axis=0, weights=masses)
        return layout.views(row)

    def _masses(self, weights: NDArray[Any]) -> NDArray[Any]:
        """What each value counts for, given the (updates, ...) weights in order of the values."""
        return weights


class Median(TrimmedMean):
    """Goes on to trim weight from both ends, until one client's worth is left."""

    def _masses(self, weights: NDArray[Any]) -> NDArray[Any]:
        tops = weights.cumsum(axis=0) - weights.sum(axis=0) / 2  # measured from the middle
        return np.asarray(tops.clip(-0.5, 0.5) - (tops - weights).clip(-0.5, 0.5))


class MultiKrum(TrimmedMean):
    """The mean of the n − f nearest their n − f − 2 neighbours (Blanchard et al., 2017).

    Buffers take a trimmed mean.
    """

    rules_out = _Robust.rules_out

    @staticmethod
    def fewest_clients(faulty: int) -> int:
        return 2 * faulty + 3

    def aggregate(
        self, contributions: Contributions, state: Tensors, now: ServerRound
    ) -> tuple[Tensors, Tensors]:
        count, faulty = len(contributions), self._faulty(contributions)
        products = np.zeros((count, count))
        for block in self._columns(contributions, Layout(self._parameters), now):
            exact = block.astype(np.float64)  # distances are small differences of these sums
            products += exact @ exact.T
        distances = products.diagonal() + products.diagonal()[:, None] - 2 * products  # squared
        scores = np.sort(distances)[:, 1 : max(2, count - faulty - 1)].sum(axis=1)  # 0 is its own
        kept = [
            contributions[i] for i in sorted(np.argsort(scores, kind="stable")[: count - faulty])
        ]
        mean = self._mean(kept, dict.fromkeys(self._parameters, [1.0] * len(kept)))
        return {**mean, **self._trimmed(contributions, self._buffers, now)}, state
