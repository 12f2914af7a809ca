"""Translates a checkpoint of the paper's own trainer into this network's terms."""

import re
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from feddet.detectors.pickles import PickledModule, read_model
from feddet.detectors.pretrained import misfit
from feddet.detectors.yolov7.network import Conv, YoloV7Tiny

URL = "https://github.com/WongKinYiu/yolov7/releases/download/v0.1/yolov7-tiny.pt"
_HEAD = "model.77"


@dataclass(frozen=True)
class Published:
    classes: dict[int, str]
    anchors_wh: Tensor  # (levels, anchors per cell, 2), in pixels
    state: dict[str, Tensor]


def read_published(path: Path) -> Published:
    model = read_model(path)
    theirs = model.state()
    if f"{_HEAD}.anchor_grid" not in theirs:
        raise misfit(path, "they are not YOLOv7-tiny's")

    own = {name: block for name, block in YoloV7Tiny(1).named_modules() if isinstance(block, Conv)}
    blocks = [found[1] for key in theirs if (found := re.fullmatch(r"(.+)\.conv\.weight", key))]
    if len(blocks) != len(own):
        raise misfit(path, f"they have {len(blocks)} convolution blocks, not {len(own)}")
    modules = dict(model.walk())
    for ours, block in zip(own.values(), blocks, strict=True):
        _check_block(path, block, modules[f"{block}."], ours)
    state = {
        name + key.removeprefix(block): tensor
        for name, block in zip(own, blocks, strict=True)
        for key, tensor in theirs.items()
        if key.startswith(f"{block}.")
    }
    for level in range(3):
        state[f"head.{level}.weight"], state[f"head.{level}.bias"] = _predictor(theirs, level)
    anchors_wh = theirs[f"{_HEAD}.anchor_grid"].float().reshape(3, -1, 2)
    return Published(dict(enumerate(model.attributes.get("names", []))), anchors_wh, state)


def _check_block(path: Path, name: str, theirs: PickledModule, ours: Conv) -> None:
    """Compare the settings that change what a block computes but not the shapes of its tensors."""
    for part, setting in (("act", "negative_slope"), ("bn", "eps"), ("conv", "stride")):
        layer, their_layer = getattr(ours, part), theirs.children.get(part)
        if not their_layer or their_layer.attributes.get(setting) != getattr(layer, setting):
            raise misfit(path, f"their {name}.{part} is not {layer}")


def _predictor(theirs: dict[str, Tensor], level: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of one level's head, with any YOLOR implicit vectors merged in."""
    weight = theirs[f"{_HEAD}.m.{level}.weight"].float()
    bias = theirs[f"{_HEAD}.m.{level}.bias"].float()
    if (added := theirs.get(f"{_HEAD}.ia.{level}.implicit")) is None:
        return weight, bias
    factor = theirs[f"{_HEAD}.im.{level}.implicit"].float().flatten()
    bias = bias + weight.flatten(1) @ added.float().flatten()
    return weight * factor[:, None, None, None], bias * factor
