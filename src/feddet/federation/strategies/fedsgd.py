"""FedSGD (McMahan et al., 2017): a client sends one gradient, negated, and takes no step.

The optimizer of `train` runs at the aggregator. With no local steps there is no drift, so the run
is centralized training on the union of the clients' batches, however their data differ.
"""

import math

from feddet.config.model import Config
from feddet.federation.codecs.base import Codec
from feddet.federation.optimizers.descent import Descent
from feddet.federation.stage import Trait
from feddet.federation.strategies.base import LocalProblem, Strategy, Trainer, Update
from feddet.tensors.schema import Tensors

_LARGEST_UNCLIPPED_VALUE = 1024.0


class FedSGD(Strategy):
    traits = {Trait.ONE_STEP: "a round of FedSGD is one step"}
    optimizer = Descent

    def __init__(self, config: Config, codec: Codec) -> None:
        super().__init__(config, codec)
        self.largest_norm = config.train.clip_norm or math.inf
        self.largest_value = 1.1 * (config.train.clip_norm or _LARGEST_UNCLIPPED_VALUE)

    def client_update(
        self, trainer: Trainer, weights: Tensors, broadcast: Tensors, state: Tensors
    ) -> tuple[Update, Tensors]:
        result = trainer.solve(LocalProblem(weights, descends=False, wants_gradient=True))
        for each in result.gradient.values():
            each *= -1
        return Update({**result.delta, **result.gradient}), state
