"""A copy of a network's buffers, with which to undo what a forward pass did to them."""

import torch
from torch import Tensor, nn


class SavedBuffers:
    """BatchNorm's statistics and counters, and any other buffer in the network's state."""

    def __init__(self, network: nn.Module) -> None:
        stored = network.state_dict().keys()
        # By type, since a GPU copies a list of one type in one kernel. By owner and name, since a
        # layer may replace its buffer.
        self._places: dict[torch.dtype, list[tuple[nn.Module, str]]] = {}
        for key, buffer in network.named_buffers():
            if key in stored:
                owner, _, name = key.rpartition(".")
                place = network.get_submodule(owner), name
                self._places.setdefault(buffer.dtype, []).append(place)
        self._copies = [[buffer.detach().clone() for buffer in live] for live in self._live()]

    @torch.no_grad()
    def save(self) -> None:
        for copies, live in zip(self._copies, self._live(), strict=True):
            torch._foreach_copy_(copies, live)

    @torch.no_grad()
    def restore(self) -> None:
        for copies, live in zip(self._copies, self._live(), strict=True):
            torch._foreach_copy_(live, copies)

    def _live(self) -> list[list[Tensor]]:
        return [[getattr(*place) for place in places] for places in self._places.values()]
