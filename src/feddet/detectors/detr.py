"""What the DETRs of every library have in common."""

import re

from torch import nn

_CLASS_LAYER = re.compile("class_labels_classifier|class_embed|score_head")


def class_layers(network: nn.Module) -> list[nn.Module]:
    layers = network.named_modules()
    return [
        each for name, each in layers if isinstance(each, nn.Linear) and _CLASS_LAYER.search(name)
    ]
