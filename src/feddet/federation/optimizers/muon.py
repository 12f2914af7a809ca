"""Muon's step (Jordan et al., 2024): the momentum of a kernel, orthogonalized.

A gradient is dominated by a few directions. Orthogonalized, the faint ones are learnt as quickly,
so a run needs several times fewer steps. The aggregator takes this step under FedSGD, and a client
does under the other strategies.
"""

import math
from collections.abc import Callable

from feddet.federation.optimizers.base import Array, Moments
from feddet.federation.optimizers.sgd import nesterov

LR_FACTOR = 10  # of `train.lr`, which is AdamW's rate for all but the hidden kernels
_ITERATIONS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)  # steep at 0, at the price of settling only near 1


def direction(
    descent: Array, moments: Moments, momentum: float, cast: Callable[[Array], Array] = lambda x: x
) -> Array:
    """Of (..., outputs, a, b, c) kernels. `cast` picks the precision of the matrix products."""
    ahead = cast(nesterov(descent, moments, momentum))
    return orthogonalized(ahead.reshape(*descent.shape[:-3], -1)).reshape(descent.shape)


def orthogonalized(matrices: Array) -> Array:
    """About UVᵀ of each (..., outputs, inputs) matrix USVᵀ, by Newton-Schulz iteration.

    A tall one is scaled up, so that every output moves as far as a wide one's does.
    """
    outputs, inputs = matrices.shape[-2:]
    if outputs > inputs:
        return orthogonalized(matrices.mT).mT * math.sqrt(outputs / inputs)
    gram = matrices @ matrices.mT
    bound = (gram * gram).sum((-2, -1), keepdims=True) ** 0.5 + 1e-16  # of every S²
    matrices, gram = matrices / bound**0.5, gram / bound
    a, b, c = _QUINTIC
    for iteration in range(_ITERATIONS):
        gram = matrices @ matrices.mT if iteration else gram
        change = (b * gram + c * (gram @ gram)) @ matrices
        matrices *= a
        matrices += change
    return matrices
