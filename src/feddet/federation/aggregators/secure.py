"""The aggregator's half of a secure sum: add the masked rows, take the masks off, and decode."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from feddet.config.model import Config
from feddet.federation.aggregators.mean import Contribution, Mean
from feddet.federation.codecs.base import Codec
from feddet.federation.codecs.masks import MASKED, Masked
from feddet.federation.stage import BadUpdate, ServerRound, Trait
from feddet.privacy.secure_sum import FEWEST_CLIENTS, unmask
from feddet.tensors.schema import Kind, Tensors


class SecureSum(Mean):
    """Its state is the codec's grid, which each client is sent with its task."""

    traits = {Trait.MASKED: "each payload is masked"}
    rules_out = {
        Trait.OWN_UPDATE: "only the sum is opened",
        Trait.LOSSES: "the losses are withheld",
        Trait.NONLINEAR: "a masked update is noise, which does not compress",
    }
    most_clients = 200  # opening the secrets takes a time that grows with the cube

    def __init__(self, config: Config, codec: Codec, masked: Masked) -> None:
        super().__init__(config, codec)
        self._summable = masked.summable

    @staticmethod
    def fewest_clients(faulty: int) -> int:
        return FEWEST_CLIENTS

    def aggregate(
        self, contributions: Sequence[Contribution], state: Tensors, now: ServerRound
    ) -> tuple[Tensors, Tensors]:
        if not now.transcript or not now.transcript.revealed:
            raise BadUpdate("malformed", "its transcript is missing or damaged")
        total = np.zeros(self._summable.size, np.uint32)
        for each in contributions:
            total += dict(each.payload)[MASKED]
        unmask(total, now.transcript)
        shares = [now.transcript.weights[each.client] for each in contributions]
        mean, grid = self._summable.decode_sum(total, now.weights, state, sum(shares))
        # Each client has divided by its own fᵢ, which leaves the f̄ of `Mean` to be applied.
        if (completed := fmean([each.completed for each in contributions], shares)) < 1:
            mean = {
                **mean,
                **{n: completed * mean[n] for n in self.codec.schema.shapes(Kind.PARAMETER)},
            }
        return mean, grid
