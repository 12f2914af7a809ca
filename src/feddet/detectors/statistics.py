"""Gives a network that trained with frozen BatchNorm true statistics, without changing its output.

Its activations have drifted far from the stored statistics. Any trainer with live BatchNorm would
normalize them afresh, and so wreck the model in its first step.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from feddet.data.cache import CachedImages
from feddet.data.sample import Sample
from feddet.detectors.inference import find_objects
from feddet.detectors.interface import Detector
from feddet.detectors.state import batchnorms

_IMAGES = 64


@torch.no_grad()
def measure_statistics(detector: Detector, samples: Sequence[Sample]) -> None:
    """On some of `samples`. Each layer's gain and bias make up for the change."""
    chosen = samples[:: max(1, len(samples) // _IMAGES)]
    sums = defaultdict[nn.Module, Tensor](lambda: torch.zeros(1))  # (3, channels): of 1, x and x²

    def add(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].transpose(0, 1).flatten(1).double()
        sums[layer] = sums[layer] + torch.stack([values.pow(n).sum(1) for n in range(3)])

    layers = [layer for layer in batchnorms(detector.network).values() if layer.affine]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(add))
        pixels = CachedImages(chosen, detector.architecture.image_size).pixels
        find_objects(detector, pixels, [(s.width, s.height) for s in chosen], min_confidence=1)

    for layer in filter(sums.__contains__, layers):
        assert layer.running_mean is not None
        assert layer.running_var is not None
        _, mean, square = sums[layer] / sums[layer][0]
        variance = (square - mean**2).clamp(min=0)
        gain = layer.weight / (layer.running_var + layer.eps).sqrt()
        layer.bias.add_(gain * (mean - layer.running_mean))
        layer.weight.copy_(gain * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)
