"""CUDA graphs for a CPU: the same operators again on the same memory, with no Python between."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits_for_the_device(operator, arguments):
    if operator is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on the values
        return any(each is not None and each.dtype == torch.bool for each in arguments[1])
    return bool(WAITS & set(operator.tags))


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        if waits_for_the_device(operator, arguments):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = operator(*arguments, **(options or {}))
        if not operator.is_view:
            self.calls.append((operator, arguments, options or {}, tree_leaves(result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, results in self.calls:
            for old, new in zip(results, tree_leaves(operator(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def recording(graph, *_, **__):
    with graph:
        yield


def install(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", recording)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
