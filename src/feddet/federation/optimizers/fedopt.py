"""FedAdam and FedYogi: algorithm 2 of Reddi et al. (2021), with no bias correction, as there."""

import numpy as np

from feddet.config.model import Config
from feddet.federation.optimizers.base import Moments, ServerOptimizer
from feddet.federation.stage import ServerRound
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Schema

_BETA2 = 0.99
_TAU = 1e-3  # a mean delta well under this moves the weights in proportion to its size


class FedAdam(ServerOptimizer):
    moment_names = ("mean", "square")
    defaults = {"strategy.server_lr": 0.01, "strategy.server_momentum": 0.9}

    def __init__(self, config: Config, schema: Schema) -> None:
        super().__init__(config, schema)
        self._lr, self._beta1 = config.strategy.server_lr or 1, config.strategy.server_momentum

    def step_of(self, name: str, mean: Array, moments: Moments, now: ServerRound) -> Array:
        first = moments.add("mean", self._beta1, (1 - self._beta1) * mean)
        square = moments.get("square", np.float32(_TAU**2))
        moments["square"] = square = square - (1 - _BETA2) * self._fall(square, mean * mean)
        return self._lr * first / (np.sqrt(square) + _TAU)

    def _fall(self, square: Array, latest: Array) -> Array:
        return square - latest


class FedYogi(FedAdam):
    """Its second moment moves by at most the latest square, so the rate rises only slowly."""

    def _fall(self, square: Array, latest: Array) -> Array:
        return latest * np.sign(square - latest)
