"""What the DETRs of every library have in common."""

import re

from torch import nn

from feddet.detectors.interface import Detector

_CLASS_LAYER = re.compile("class_labels_classifier|class_embed|score_head")
_BOX_LAYER = re.compile("bbox_predictor|bbox_embed|bbox_head|lqe_layers")


class Detr(Detector):
    def class_layers(self) -> list[nn.Module]:
        layers = self.network.named_modules()
        named = (layer for name, layer in layers if _CLASS_LAYER.search(name))
        return [layer for layer in named if isinstance(layer, nn.Linear)]

    def in_head(self, name: str) -> bool:
        return bool(_CLASS_LAYER.search(name) or _BOX_LAYER.search(name))
