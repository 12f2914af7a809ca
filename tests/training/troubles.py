"""Faults of a GPU, scripted by the number of the pass in which they strike."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch

ALWAYS = range(10**6)


@contextmanager
def troubled(own, *, forward=(), backward=(), memory=(), images_that_fit=0, error=None):
    """Yields the size, precision and loss scale of each pass that had the memory to finish.

    In a pass of `forward` the first layer overflows, and in one of `backward` the gradient. One of
    `memory` raises `error` after its forward pass, if it has too many images.
    """
    seen, loss, numbers = [], own.detector.loss, iter(ALWAYS)
    first = next(m for m in own.detector.network.modules() if isinstance(m, torch.nn.Conv2d))

    def scripted(images, targets, progress):
        number = next(numbers)
        with first.register_forward_hook(lambda *io: io[2] / 0 if number in forward else None):
            losses = loss(images, targets, progress)
        if number in memory and len(images) > images_that_fit:
            raise error or torch.OutOfMemoryError
        seen.append(each := SimpleNamespace(size=len(images), precision=own.detector.precision))

        def on_gradient(gradient):
            each.scale = gradient.item()
            return gradient * torch.inf if number in backward else gradient

        total = sum(losses.values())
        total.register_hook(on_gradient)
        return {"total": total}

    with patch.object(own.detector, "loss", scripted):
        yield seen
