"""A client's half of a secure sum: a linear code, under masks that cancel only in the sum."""

import safetensors.numpy

from feddet.federation.codecs.base import Codec, Contents
from feddet.federation.stage import MAX_STRETCH, ClientRound
from feddet.tensors.schema import Kind, Tensors

MASKED = "masked"


class Masked:
    def __init__(self, codec: Codec, largest_value: float) -> None:
        self.summable, self.largest_norm = codec.summable(largest_value), codec.largest_norm
        self._parameters = codec.schema.shapes(Kind.PARAMETER)

    def encode(self, update: Tensors, state: Tensors, now: ClientRound) -> tuple[Tensors, Tensors]:
        """A short update is stretched here, since the aggregator cannot once it is in the sum."""
        task, stretch = now.secure, min(1 / now.completed, MAX_STRETCH)
        if stretch > 1:
            update = {**update, **{name: stretch * update[name] for name in self._parameters}}
        grid = safetensors.numpy.load(task.grid) if task.grid else {}
        row, state = self.summable.encode_term(
            update, state, now.weights, grid, task.weight, len(task.sealed_shares)
        )
        assert now.add_masks
        now.add_masks(row)
        return {MASKED: row}, state

    def forms(self) -> list[Contents]:
        return [{MASKED: ("U32", (self.summable.size,))}]
