"""SCAFFOLD (Karimireddy et al., 2020): a client adds c − cᵢ to each gradient, to undo its drift.

The new cᵢ is the mean of the round's own gradients. Under plain SGD that is the paper's option II;
unlike the paper's (x − y)/(Kη), it stays right with momentum and AdamW.

The paper's server updates c by increments, and its clients keep cᵢ. Here the aggregator keeps every
cᵢ and works c out afresh, so that c stays their mean when clients join or are revoked. Under a
lossy codec all clients are sent the same coded c, so that one residual serves them all, and each
subtracts the cᵢ that it sent last.
"""

from collections.abc import Mapping

import numpy as np

from feddet.config.model import Config
from feddet.federation.codecs.base import Codec
from feddet.federation.stage import Trait
from feddet.federation.strategies.base import Broadcast, LocalProblem, Strategy, Trainer, Update
from feddet.tensors.files import with_prefix, without_prefix
from feddet.tensors.schema import Tensors, TensorStream


class Scaffold(Strategy):
    traits = {
        Trait.OWN_UPDATE: "SCAFFOLD shows the aggregator each client's variate",
        Trait.VARIATE: "SCAFFOLD sends a variate beside each update",
    }
    extra_codec: Codec

    def __init__(self, config: Config, codec: Codec) -> None:
        super().__init__(config, codec)
        self.extra_codec = codec.for_variates()
        self.server_copies = codec.server_copies

    def client_update(
        self, trainer: Trainer, weights: Tensors, broadcast: Tensors, state: Tensors
    ) -> tuple[Update, Tensors]:
        variates, correction = self.extra_codec, broadcast
        if variates.is_lossy:
            own = variates.decode(without_prefix("sent/", state).items())
            correction = _minus(dict(variates.decode(broadcast.items())), own)
        result = trainer.solve(LocalProblem(weights, correction=correction, wants_gradient=True))
        sent, residual = variates.encode(result.gradient, without_prefix("residual/", state))
        if variates.is_lossy:
            state = {**with_prefix("sent/", sent), **with_prefix("residual/", residual)}
        return Update(result.delta, sent), state

    def broadcast(
        self, payloads: Mapping[str, TensorStream], shares: Mapping[str, float], state: Tensors
    ) -> tuple[Broadcast, Tensors]:
        """c = Σ pᵢcᵢ over the whole roster. A client that has not trained yet has cᵢ = 0."""
        variates = self.extra_codec
        mean = {name: np.zeros(shape, np.float32) for name, shape in variates.shapes.items()}
        for client, share in shares.items():
            for name, variate in variates.decode(payloads.get(client, ())):
                mean[name] += np.float32(share) * variate
        if variates.is_lossy:
            coded, state = variates.encode(mean, state)
            return Broadcast(lambda _: coded, is_shared=True), state

        def correction(client: str) -> Tensors:
            return _minus(mean, variates.decode(payloads.get(client, ())))

        return Broadcast(correction, is_shared=False), state


def _minus(mean: Tensors, own: TensorStream) -> Tensors:
    return {**mean, **{name: mean[name] - variate for name, variate in own}}
