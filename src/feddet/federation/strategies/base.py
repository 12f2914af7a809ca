"""The interface of a strategy, and of the trainer that it drives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from feddet.config.model import Config
from feddet.federation.codecs.base import Codec
from feddet.federation.optimizers.base import ServerOptimizer
from feddet.federation.stage import Stage
from feddet.tensors.schema import Tensors, TensorStream


@dataclass(frozen=True)
class LocalProblem:
    """What a strategy asks of a client's trainer for one round."""

    weights: Tensors  # x, from which the steps start
    mu: float = 0.0  # μ(w − x) is added to each gradient
    correction: Tensors = field(default_factory=dict)  # and so is this
    descends: bool = True  # if not, the parameters stay at x
    wants_gradient: bool = False


class LocalResult(NamedTuple):
    delta: Tensors  # w − x, which lacks the parameters if they did not descend
    gradient: Tensors  # if it is wanted, the mean of the round's gradients before any addition


class Trainer(Protocol):
    completed: float  # the share of its planned steps that its last solution took

    def solve(self, problem: LocalProblem) -> LocalResult: ...


class Update(NamedTuple):
    delta: Tensors  # which the codec turns into the payload
    extra: Tensors = {}  # more of the payload, as `Strategy.extra_codec` coded it


class Broadcast(NamedTuple):
    """What clients pull beside the weights."""

    for_client: Callable[[str], Tensors]
    is_shared: bool  # all clients get the same


class Strategy(Stage, ABC):
    optimizer: type[ServerOptimizer] | None = None  # in place of `strategy.server_optimizer`
    largest_norm: float | None = None  # of an update's parameters, if the strategy bounds it
    largest_value = 16.0  # that a secure sum must carry
    # Set by a strategy that sends more than a delta. The aggregator then keeps each client's
    # latest payload, and makes a broadcast from them.
    extra_codec: Codec | None = None

    def __init__(self, config: Config, codec: Codec) -> None:
        self.codec = codec

    @abstractmethod
    def client_update(
        self, trainer: Trainer, weights: Tensors, broadcast: Tensors, state: Tensors
    ) -> tuple[Update, Tensors]: ...

    def broadcast(
        self, payloads: Mapping[str, TensorStream], shares: Mapping[str, float], state: Tensors
    ) -> tuple[Broadcast, Tensors]:
        """From each client's latest payload, and each one's share of the whole roster."""
        return Broadcast(lambda _: {}, is_shared=True), state
