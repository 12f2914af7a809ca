"""Replays a network's passes as CUDA graphs.

A small network is hundreds of kernels, and Python takes longer to launch each than a GPU takes to
run it. A graph launches them all at once. It needs no compiler, and is recorded in under a second.
"""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

log = logging.getLogger(__name__)

_PASSES_BEFORE_RECORDING = 2  # of one shape. They also warm up cuDNN, which a recording cannot
_MOST_GRAPHS = 16

Forward = Callable[[Tensor], Any]  # from images to tensors, in any lists and dicts


class Graphs:
    """A graph for each usual shape of the images.

    The pass may depend on nothing else but tensors that are changed in place, and must leave no
    trace. Its backward pass must follow before the next, since the graphs share their memory.
    """

    def __init__(self, network: nn.Module, forward: Forward) -> None:
        self._forward = forward
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._recorded: dict[object, _Recording] = {}
        self._passes, self._pool = Counter[object](), torch.cuda.graph_pool_handle()
        self._has_failed = False

    def __call__(self, images: Tensor, precision: torch.dtype) -> Any:
        self._passes[key := (images.shape, precision)] += 1
        is_due = self._passes[key] == _PASSES_BEFORE_RECORDING + 1
        if is_due and len(self._recorded) < _MOST_GRAPHS and not self._has_failed:
            self._record(key, images)
        if not (recording := self._recorded.get(key)):
            return self._forward(images)
        anchor = images.new_empty(0, requires_grad=True)  # so that autograd calls `backward`
        return tree_unflatten(_Replay.apply(recording, images, anchor), recording.structure)

    def give_up(self, why: object = "memory is short, and they hold on to theirs") -> None:
        if not self._has_failed:
            log.warning("training goes on more slowly, without CUDA graphs: %s", why)
        self._recorded, self._has_failed = {}, True

    def _record(self, key: object, images: Tensor) -> None:
        try:
            with torch.cuda.stream(torch.cuda.current_stream()):  # a failure leaves it on another
                recording = _Recording(self._forward, images, self._parameters, self._pool)
            self._recorded[key] = recording
        except RuntimeError as error:  # such as from a layer that reads a value on the host
            self.give_up(str(error).partition("\n")[0])


class _Recording:
    def __init__(self, forward: Forward, images: Tensor, parameters: list[Any], pool: Any) -> None:
        self.images, self.parameters = images.clone(), parameters
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.forward, pool, capture_error_mode="thread_local"):
            outputs, self.structure = tree_flatten(forward(self.images))
        self.is_trained = [each.requires_grad for each in outputs]
        trained = [each for each in outputs if each.requires_grad]
        self.output_gradients = [torch.zeros_like(each) for each in trained]
        with torch.cuda.graph(self.backward, pool, capture_error_mode="thread_local"):
            self.gradients = torch.autograd.grad(
                trained, parameters, self.output_gradients, materialize_grads=True
            )
        self.outputs = [each.detach() for each in outputs]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recording: _Recording, images: Tensor, _: Tensor) -> Any:
        context.recording = recording
        recording.images.copy_(images)
        recording.forward.replay()
        outputs = tuple(each.detach() for each in recording.outputs)
        pairs = zip(outputs, recording.is_trained, strict=True)
        context.mark_non_differentiable(*(each for each, is_trained in pairs if not is_trained))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, None]:
        recording: _Recording = context.recording
        pairs = zip(gradients, recording.is_trained, strict=True)
        torch._foreach_copy_(recording.output_gradients, [each for each, wanted in pairs if wanted])
        recording.backward.replay()
        # Copies, since the next replay overwrites the graph's own.
        copies = torch._foreach_mul(recording.gradients, 1)
        for parameter, gradient in zip(recording.parameters, copies, strict=True):
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return None, None, None
