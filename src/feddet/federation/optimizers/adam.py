"""Adam's direction (Kingma and Ba, 2015). The moments are sums, scaled to means when used."""

from feddet.federation.optimizers.base import Moments
from feddet.federation.optimizers.sgd import heavy_ball
from feddet.tensors.arrays import Array

BETA2, EPSILON = 0.999, 1e-8


def direction(descent: Array, moments: Moments, beta1: float, steps: int) -> Array:
    """`steps` counts this one."""
    mean = heavy_ball(descent, moments, beta1) * ((1 - beta1) / (1 - beta1**steps))
    squares = moments.add("squares", BETA2, descent * descent)
    return mean / ((squares * ((1 - BETA2) / (1 - BETA2**steps))) ** 0.5 + EPSILON)
