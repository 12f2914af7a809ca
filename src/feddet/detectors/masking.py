"""Leaves classes out of a loss: those that a site does not label, or never sees."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from feddet.detectors.device import device_of
from feddet.detectors.interface import Detector

_MASKED_LOGIT = -30.0  # so low that its probability, loss and gradient are all but zero


class ClassMask:
    """Acts on the class layers' outputs, so that each library's own loss stays as it is.

    The hooks stay and only a tensor changes, since a compiled network would not notice new hooks.
    """

    def __init__(self, detector: Detector) -> None:
        count = len(detector.architecture.classes)
        self._left_out = torch.zeros(count, dtype=torch.bool, device=device_of(detector))
        for layer in detector.class_layers():
            layer.register_forward_hook(self._masked)

    @contextmanager
    def leaving_out(self, classes: Sequence[int]) -> Iterator[None]:
        """Mask these classes. The backward pass reads the mask too, so run it inside the block."""
        if classes:
            self._left_out[list(classes)] = True
        try:
            yield
        finally:
            self._left_out.fill_(False)

    def _masked(self, layer: nn.Module, _: object, output: Tensor) -> Tensor:
        axis, count = -1 if isinstance(layer, nn.Linear) else 1, len(self._left_out)
        logits, no_object = output.movedim(axis, -1).tensor_split([count], -1)
        masked = torch.where(self._left_out, _MASKED_LOGIT, logits)
        if no_object.shape[-1]:  # In a softmax, the masked probability goes to "no object".
            merged = torch.cat([logits.where(self._left_out, -torch.inf), no_object], -1)
            masked = torch.cat([masked, merged.logsumexp(-1, keepdim=True)], -1)
        return masked.movedim(-1, axis)
