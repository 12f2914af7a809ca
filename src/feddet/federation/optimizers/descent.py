"""The optimizer of `train`, run at the aggregator on the clients' mean gradient, negated."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from feddet.config.model import Config
from feddet.config.training import TrainConfig
from feddet.federation.optimizers import adam, muon, sgd
from feddet.federation.optimizers.base import Moments, ServerOptimizer
from feddet.federation.schedule import rates
from feddet.federation.stage import ServerRound
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Schema


class ParameterGroup(NamedTuple):
    """How a parameter is stepped, here or by a client."""

    optimizer: str
    lr_factor: float
    decays: bool


def group_of(
    name: str, schema: Schema, hidden_kernels: Container[str], train: TrainConfig
) -> ParameterGroup:
    spec = schema.root[name]
    factor = train.backbone_lr_factor if spec.backbone else 1.0
    if train.optimizer == "muon" and name in hidden_kernels:
        return ParameterGroup("muon", factor * muon.LR_FACTOR, decays=True)
    return ParameterGroup(
        "sgd" if train.optimizer == "sgd" else "adamw", factor, len(spec.shape) > 1
    )


class Descent(ServerOptimizer):
    moment_names = ("velocity", "squares")

    def __init__(self, config: Config, schema: Schema) -> None:
        super().__init__(config, schema)
        self._train, self._hidden_kernels = config.train, schema.hidden_kernels()

    def step_of(self, name: str, mean: Array, moments: Moments, now: ServerRound) -> Array:
        group, beta = (
            group_of(name, self.schema, self._hidden_kernels, self._train),
            self._train.momentum,
        )
        lr, decay = self._rates(now)
        shrinkage = np.float32(decay * group.decays) * now.weights[name] if decay else 0
        if group.optimizer == "sgd":  # whose decay goes through the momentum, as torch's does
            direction = sgd.heavy_ball(mean - shrinkage, moments, beta)
        elif group.optimizer == "muon":
            direction = muon.direction(mean, moments, beta) - shrinkage
        else:
            direction = adam.direction(mean, moments, beta, now.steps or now.number) - shrinkage
        return direction * np.float32(lr * group.lr_factor)

    def _rates(self, now: ServerRound) -> tuple[float, float]:
        return rates(now.progress, now.number, self._train)
