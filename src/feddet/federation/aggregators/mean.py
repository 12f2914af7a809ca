"""The weighted mean of the clients' updates, Σ pᵢΔᵢ (McMahan et al., 2017).

A client that its time budget cut short did only a share fᵢ of its steps, and plain averaging would
lean towards the fast clients' optimum. As in FedNova (Wang et al., 2020), its delta is stretched
by f̄/fᵢ, where f̄ = Σ pᵢfᵢ. Unlike FedNova, steps count relative to each client's plan, so that
clients that all finish give FedAvg exactly, and the stretch is bounded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.config.model import Config
from feddet.federation.codecs.base import Codec
from feddet.federation.stage import MAX_STRETCH, ServerRound, Stage
from feddet.tensors.schema import Kind, Tensors, TensorStream


@dataclass(frozen=True)
class Contribution:
    client: str
    examples: int
    payload: TensorStream
    completed: float = 1.0  # the share of its planned steps that the client took
    weight: float = 1.0  # less, where its labels are the model's own


class Mean(Stage):
    """Also the interface of the other aggregators."""

    scratch_copies = 0  # of the model for each client, on disk while it works

    def __init__(self, config: Config, codec: Codec) -> None:
        self.codec, self._is_uniform = codec, config.strategy.weighting == "uniform"

    @staticmethod
    def fewest_clients(faulty: int) -> int:
        return 1

    def shares(self, sizes: Mapping[str, tuple[int, float]]) -> dict[str, float]:
        """pᵢ from each client's examples and weight. In name order, whoever was first."""
        own = {c: (1 if self._is_uniform else n) * w for c, (n, w) in sorted(sizes.items())}
        total = sum(own.values()) or 1
        return {client: size / total for client, size in own.items()}

    def aggregate(
        self, contributions: Sequence[Contribution], state: Tensors, now: ServerRound
    ) -> tuple[Tensors, Tensors]:
        """The mean, and the next state. There is at least one contribution, in name order."""
        shares = self.shares({each.client: (each.examples, each.weight) for each in contributions})
        mean_completed = sum(shares[each.client] * each.completed for each in contributions)
        total: dict[str, NDArray[Any]] = {}
        for each in contributions:
            share, stretch = shares[each.client], min(mean_completed / each.completed, MAX_STRETCH)
            for name, delta in self.codec.decode(each.payload):
                is_parameter = self.codec.schema.root[name].kind == Kind.PARAMETER
                term = np.asarray(delta * np.float32(share * stretch if is_parameter else share))
                total[name] = np.add(total[name], term, out=total[name]) if name in total else term
        return total, state
