"""Momentum, and the server step of FedAvg and of FedAvgM (Hsu et al., 2019)."""

from feddet.config.model import Config
from feddet.federation.optimizers.base import Moments, ServerOptimizer
from feddet.federation.stage import ServerRound
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Schema


def heavy_ball(descent: Array, moments: Moments, momentum: float) -> Array:
    return moments.add("velocity", momentum, descent)


def nesterov(descent: Array, moments: Moments, momentum: float) -> Array:
    return descent + momentum * heavy_ball(descent, moments, momentum)


class ServerSGD(ServerOptimizer):
    """With the default settings, the step is the mean delta itself."""

    def __init__(self, config: Config, schema: Schema) -> None:
        self._momentum, self._lr = config.strategy.server_momentum, config.strategy.server_lr
        self.moment_names = ("velocity",) if self._momentum else ()
        super().__init__(config, schema)

    def step_of(self, name: str, mean: Array, moments: Moments, now: ServerRound) -> Array:
        step = nesterov(mean, moments, self._momentum) if self._momentum else mean
        return self._lr * step if self._lr else step
