"""A round at the server, as a function from its state and the mean update to its next state."""

from typing import NamedTuple

from feddet.config.model import Config
from feddet.federation.averaging import moved
from feddet.federation.server import server_step
from feddet.tensors.coding import Coding
from feddet.tensors.files import with_prefix, without_prefix
from feddet.tensors.schema import Schema, Tensors


class Folded(NamedTuple):
    weights: Tensors
    carried: Tensors  # the server optimizer's moments, and what a lossy preset still owes
    coded_step: Tensors  # empty unless the preset is lossy


def fold(number: int, before: Folded, mean: Tensors, schema: Schema, config: Config) -> Folded:
    """Under a lossy preset the weights take the step as it is decoded, as every client's do."""
    if not mean:  # no update counts
        return before._replace(coded_step={})
    moments = without_prefix("moments/", before.carried)
    step, moments = server_step(number, mean, before.weights, moments, schema, config)
    carried = with_prefix("moments/", moments)
    coding = Coding(schema, config.transfer.preset)
    if not coding.is_lossy:
        return Folded(moved(before.weights, step.items(), schema), carried, {})
    coded, owed = coding.pack(step, {}, before.carried)
    return Folded(moved(before.weights, coding.delta_in(coded), schema), {**carried, **owed}, coded)
