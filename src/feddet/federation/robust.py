"""Rules that combine updates so that a few bad ones cannot take over.

None believes what a client claims of its images or steps. They do believe one that asks to count
for less, as a self-labelling site does, since that can gain it nothing. Buffers are judged apart
from parameters, since BatchNorm's variances are larger by far, and would hide whatever was done to
the rest.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
    deltas: Sequence[TensorStream],
    schema: Schema,
    defence: DefenceConfig,
    columns: Columns,
    weights: Sequence[float] | None = None,
) -> Tensors:
    """`deltas` are in name order, and may be fewer than the rule needs if some were left out.

    Each weight is above 0 and at most 1.
    """
    weights = weights or [1.0] * len(deltas)
    parameters, buffers = schema.shapes(Kind.PARAMETER), schema.shapes(Kind.BUFFER, Kind.VARIANCE)
    faulty = min(defence.faulty, (len(deltas) - 1) // 2)
    if defence.rule == "clip":
        return clipped_mean(deltas, weights, [parameters, buffers])
    if defence.rule == "multi-krum":
        return {
            **multi_krum(deltas, weights, parameters, faulty, columns),
            **trimmed_mean(deltas, weights, buffers, faulty, columns),
        }
    is_median = defence.rule == "median"
    return trimmed_mean(deltas, weights, schema.trained(), faulty, columns, is_median=is_median)


def clipped_mean(
    deltas: Sequence[TensorStream], weights: Sequence[float], groups: Sequence[Shapes]
) -> Tensors:
    """Norm clipping (Sun et al., 2019) of each group, with a bound that the updates set."""
    group_of = {name: index for index, shapes in enumerate(groups) for name in shapes}
    squares = np.zeros((len(groups), len(deltas)))
    for index, delta in enumerate(deltas):
        for name, array in delta:
            squares[group_of[name], index] += square_norm(array)
    shares = []
    for norms in np.sqrt(squares).tolist():
        bound = CLIP_FACTOR * median_low(norms)
        factors = (bound / norm if norm > bound else 1 for norm in norms)
        shares.append(
            [f * weight / sum(weights) for f, weight in zip(factors, weights, strict=True)]
        )
    return _weighted_sum(deltas, {name: shares[index] for name, index in group_of.items()})


def trimmed_mean(
    deltas: Sequence[TensorStream],
    weights: Sequence[float],
    shapes: Shapes,
    trimmed: int,
    columns: Columns,
    *,
    is_median: bool = False,
) -> Tensors:
    """Each coordinate's mean without its `trimmed` highest and lowest (Yin et al., 2018).

    Those are dropped whatever they weigh, so the result lies within the honest values. The median
    goes on to trim weight from both ends, until one client's worth is left.
    """
    layout, are_equal = Layout(shapes), len(set(weights)) == 1
    if is_median and are_equal:
        trimmed = (len(deltas) - 1) // 2
    kept = slice(trimmed, len(deltas) - trimmed)
    row, done = np.empty(layout.size, np.float32), 0
    for block in columns(deltas, layout):
        means, done = row[done : done + block.shape[1]], done + block.shape[1]
        if are_equal:
            block.sort(axis=0)
            block[kept].mean(axis=0, out=means)
            continue
        order = block.argsort(axis=0, kind="stable")[kept]
        masses = np.asarray(weights, np.float32)[order]  # (kept updates, width)
        if is_median:
            tops = masses.cumsum(axis=0) - masses.sum(axis=0) / 2  # measured from the middle
            masses = tops.clip(-0.5, 0.5) - (tops - masses).clip(-0.5, 0.5)
        means[:] = np.average(np.take_along_axis(block, order, 0), axis=0, weights=masses)
    return layout.views(row)


def multi_krum(
    deltas: Sequence[TensorStream],
    weights: Sequence[float],
    shapes: Shapes,
    faulty: int,
    columns: Columns,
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
    shares = [weights[i] / sum(weights[k] for k in kept) for i in kept]
    return _weighted_sum([deltas[i] for i in kept], dict.fromkeys(shapes, shares))


def _weighted_sum(deltas: Sequence[TensorStream], shares: Mapping[str, list[float]]) -> Tensors:
    """Of the tensors that `shares` names, each with a share for each update."""
    total: dict[str, NDArray[Any]] = {}
    for index, delta in enumerate(deltas):
        for name, array in delta:
            if name in shares:
                term = array * np.float32(shares[name][index])
                total.setdefault(name, np.zeros(array.shape, np.float32))[...] += term
    return total
