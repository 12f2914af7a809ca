"""Random weights from which a network trains well with its BatchNorm frozen."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import interpolate

from feddet.detectors.interface import Detector, Targets
from feddet.detectors.state import batchnorms, schema_of
from feddet.federation.optimizers.spherical import COLOURS

_GAIN, _BIAS = 0.3, 1.5  # of each BatchNorm, which put its activation on the straight part

IsNew = Callable[[str], bool]  # whether a tensor of that name is random, and not pretrained


def _all(_: str) -> bool:
    return True


@torch.no_grad()
def make_nearly_linear(detector: Detector, is_new: IsNew = _all) -> None:
    """Orthogonal filters, and activations that hardly bend (as in Martens et al., 2021).

    With the usual weights, each layer widens the gap between images of high and low contrast, and
    only live normalization closes it again. Nearly linear layers pass both on as they are.
    """
    for name, layer in batchnorms(detector.network).items():
        if layer.affine and is_new(name):
            layer.weight.fill_(_GAIN)
            layer.bias.fill_(_BIAS)
    for name in sorted(filter(is_new, schema_of(detector).hidden_kernels())):
        kernel = detector.network.get_parameter(name)
        filters = nn.init.orthogonal_(torch.empty(kernel.shape))
        if kernel.shape[1] > COLOURS:  # so that the bias does not reach the next layer
            filters -= filters.mean((1, 2, 3), keepdim=True)
        kernel.copy_(filters)


@torch.no_grad()
def calibrate(detector: Detector, image_size: int, is_new: IsNew = _all) -> None:
    """Set BatchNorm's statistics from random images, where a site's may not be used.

    If they stayed frozen at mean 0 and variance 1, a random network's activations would vanish.
    """
    side, layers = min(image_size, 128), batchnorms(detector.network)
    blotches = [torch.rand(8, 3, count, count) for count in (2, 4, 8, 16)]
    images = torch.cat([interpolate(each, side, mode="bilinear") for each in blotches])
    index = torch.arange(len(images))
    boxes_xyxy = torch.tensor([0.25, 0.25, 0.75, 0.75]).mul(side).expand(len(images), 4)
    detector.network.train()
    for name, layer in layers.items():
        layer.train(is_new(name)).momentum = 1.0
    detector.loss(images, Targets(index, torch.zeros_like(index), boxes_xyxy), 0)
