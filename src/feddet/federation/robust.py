"""Rules that combine updates so that a few bad ones cannot take over.

None believes what a client claims of its images or steps. Buffers are judged apart from parameters,
since BatchNorm's variances are larger by far, and would hide whatever was done to the rest.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.config.protection import DefenceConfig
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Kind, Schema, Shapes, Tensors, TensorStream, square_norm

# Of the median norm. An honest client with four times the usual steps moves about twice as far.
CLIP_FACTOR = 2.0

# From updates to their values side by side, as (updates, width) blocks from left to right.
Columns = Callable[[Sequence[TensorStream], Layout], Iterable[NDArray[np.float32]]]


def combined(
    deltas: Sequence[TensorStream], schema: Schema, defence: DefenceConfig, columns: Columns
) -> Tensors:
    """`deltas` are in name order, and may be fewer than the rule needs if some were left out."""
    parameters, buffers = schema.shapes(Kind.PARAMETER), schema.shapes(Kind.BUFFER, Kind.VARIANCE)
    minority = (len(deltas) - 1) // 2
    faulty = min(defence.faulty, minority)
    if defence.rule == "clip":
        return {**clipped_mean(deltas, parameters), **clipped_mean(deltas, buffers)}
    if defence.rule == "multi-krum":
        return {
            **multi_krum(deltas, parameters, faulty, columns),
            **trimmed_mean(deltas, buffers, faulty, columns),
        }
    trimmed = minority if defence.rule == "median" else faulty
    return trimmed_mean(deltas, schema.trained(), trimmed, columns)


def clipped_mean(deltas: Sequence[TensorStream], shapes: Shapes) -> Tensors:
    """Norm clipping (Sun et al., 2019), with a bound that the round's own updates set."""
    norms = [math.sqrt(sum(square_norm(a) for _, a in _among(d, shapes))) for d in deltas]
    bound = CLIP_FACTOR * median_low(norms)
    factors = [bound / norm if norm > bound else 1 for norm in norms]
    return _weighted_sum(deltas, [factor / len(deltas) for factor in factors], shapes)


def trimmed_mean(
    deltas: Sequence[TensorStream], shapes: Shapes, trimmed: int, columns: Columns
) -> Tensors:
    """Each coordinate's mean without its `trimmed` highest and lowest (Yin et al., 2018)."""
    layout = Layout(shapes)
    row, done = np.empty(layout.size, np.float32), 0
    for block in columns(deltas, layout):
        block.sort(axis=0)
        block[trimmed : len(block) - trimmed].mean(axis=0, out=row[done : done + block.shape[1]])
        done += block.shape[1]
    return layout.views(row)


def multi_krum(
    deltas: Sequence[TensorStream], shapes: Shapes, faulty: int, columns: Columns
) -> Tensors:
    """The mean of the n − f nearest their n − f − 2 neighbours (Blanchard et al., 2017)."""
    count = len(deltas)
    products = np.zeros((count, count))
    for block in columns(deltas, Layout(shapes)):
        exact = block.astype(np.float64)  # distances are small differences of these sums
        products += exact @ exact.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products  # squared
    scores = np.sort(distances)[:, 1 : max(2, count - faulty - 1)].sum(axis=1)  # 0 is its own
    kept = sorted(np.argsort(scores, kind="stable")[: count - faulty])
    return _weighted_sum([deltas[i] for i in kept], [1 / len(kept)] * len(kept), shapes)


def _weighted_sum(
    deltas: Sequence[TensorStream], weights: Sequence[float], shapes: Shapes
) -> Tensors:
    total = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for delta, weight in zip(deltas, weights, strict=True):
        for name, array in _among(delta, shapes):
            total[name] += array * np.float32(weight)
    return total


def _among(delta: TensorStream, shapes: Shapes) -> Iterator[tuple[str, NDArray[Any]]]:
    return (pair for pair in delta if pair[0] in shapes)
