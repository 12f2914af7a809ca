"""Muon's step (Jordan et al., 2024): the momentum of a kernel, orthogonalized.

A gradient is dominated by a few directions. Orthogonalized, the faint ones are learnt as quickly,
so a run needs several times fewer steps. The aggregator takes this step under FedSGD, and a client
does under the other strategies.
"""

import math
from collections.abc import Callable

from feddet.federation.optimizers.base import Moments
from feddet.federation.optimizers.sgd import nesterov
from feddet.tensors.arrays import Array, library_of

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
    gram /= bound
    # Each iteration multiplies by a small square factor. In float32 the factors can be gathered
    # and applied once, which halves the work. In bfloat16 their errors would grow.
    gathers = matrices.itemsize >= 4 and inputs >= 2 * outputs
    gathered, (a, b, c) = None, _QUINTIC
    identity = library_of(gram).eye(outputs, dtype=gram.dtype, device=gram.device)
    for left in reversed(range(_ITERATIONS)):
        factor = a * identity + b * gram + c * (gram @ gram)
        scaled = factor / bound**0.5 if left == _ITERATIONS - 1 else factor
        gathered = scaled if gathered is None else scaled @ gathered
        if gathers and left:
            gram = factor @ gram @ factor
        else:
            matrices, gathered = gathered @ matrices, None
            gram = matrices @ matrices.mT if left else None
    return matrices
