"""The mean of the clients' updates, Σ pᵢΔᵢ, which FedAvg adds to the weights (McMahan et al.).

FedProx and SCAFFOLD differ from FedAvg in how a client steps (training/optimizer.py), and not here.

A client that its time budget cut short did only a share fᵢ of its steps, and plain averaging would
lean towards the fast clients' optimum. As in FedNova (Wang et al., 2020), its delta is stretched
by f̄/fᵢ, where f̄ = Σ pᵢfᵢ. Unlike FedNova, steps count relative to each client's plan, so that
clients that all finish give FedAvg exactly, and the stretch is bounded.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.config.model import StrategyConfig
from feddet.tensors.schema import Kind, Schema, Tensors, TensorStream

MAX_STRETCH = 4.0  # past this, a few steps' noise would be blown up into the model


@dataclass(frozen=True)
class Update:
    client: str
    examples: int
    delta: TensorStream
    completed: float = 1.0  # the share of its planned steps that the client took
    weight: float = 1.0  # less, where its labels are the model's own


def shares(examples: Mapping[str, int], strategy: StrategyConfig) -> dict[str, float]:
    """pᵢ by client, in name order, so that no sum depends on who was first."""
    return _normalized({client: _size(count, strategy) for client, count in examples.items()})


def _size(examples: int, strategy: StrategyConfig) -> int:
    return 1 if strategy.weighting == "uniform" else examples


def _normalized(sizes: Mapping[str, float]) -> dict[str, float]:
    total = sum(sizes[client] for client in sorted(sizes))
    return {client: sizes[client] / total for client in sorted(sizes)}


def mean_delta(
    updates: Iterable[Update], schema: Schema, strategy: StrategyConfig
) -> dict[str, NDArray[Any]]:
    by_client = {update.client: update for update in updates}
    share_of = _normalized(
        {client: _size(u.examples, strategy) * u.weight for client, u in by_client.items()}
    )
    mean_completed = sum(share * by_client[c].completed for c, share in share_of.items())

    total: dict[str, NDArray[Any]] = {}
    for client, share in share_of.items():
        update = by_client[client]
        stretch = min(mean_completed / update.completed, MAX_STRETCH)
        for name, delta in update.delta:
            is_parameter = schema.root[name].kind == Kind.PARAMETER
            term = np.asarray(delta * np.float32(share * stretch if is_parameter else share))
            total[name] = np.add(total[name], term, out=total[name]) if name in total else term
    return total


def moved(weights: Tensors, step: TensorStream, schema: Schema) -> Tensors:
    """Both ends of a link work this out, to the same bytes."""
    result = {}
    for name, change in step:
        result[name] = array = np.asarray(weights[name] + change)
        if schema.root[name].kind == Kind.VARIANCE:
            np.maximum(array, 0, out=array)  # a mean of zeros can round to just under zero
    return result
