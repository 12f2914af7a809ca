"""FedAvg (McMahan et al., 2017) and FedProx (Li et al., 2020): local steps, and their delta."""

from feddet.config.model import Config
from feddet.federation.codecs.base import Codec
from feddet.federation.strategies.base import LocalProblem, Strategy, Trainer, Update
from feddet.tensors.schema import Tensors


class FedAvg(Strategy):
    mu = 0.0

    def client_update(
        self, trainer: Trainer, weights: Tensors, broadcast: Tensors, state: Tensors
    ) -> tuple[Update, Tensors]:
        return Update(trainer.solve(LocalProblem(weights, self.mu)).delta), state


class FedProx(FedAvg):
    """Adds ½μ‖w − x‖² to the local loss, which holds a client near the global weights x."""

    def __init__(self, config: Config, codec: Codec) -> None:
        super().__init__(config, codec)
        self.mu = config.strategy.mu
