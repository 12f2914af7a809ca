"""YOLOv7-tiny as a detector."""

from typing import Self

import torch
from pydantic import BaseModel, PositiveFloat
from torch import Tensor, nn

from feddet.config.architecture import Architecture
from feddet.detectors.interface import Detector, Targets
from feddet.detectors.layouts import architecture_of, parse_layout
from feddet.detectors.pretrained import load_pretrained, locate, matching_rows
from feddet.detectors.selection import NMS_IOU
from feddet.detectors.yolov7.grid import Grid
from feddet.detectors.yolov7.loss import yolov7_loss
from feddet.detectors.yolov7.network import ANCHORS_PER_CELL, BOX_AND_OBJECTNESS, Conv, YoloV7Tiny
from feddet.detectors.yolov7.published import URL, read_published

Size = tuple[PositiveFloat, PositiveFloat]
Level = tuple[Size, Size, Size]


class Layout(BaseModel):
    # In pixels, and fixed for the run: heads with different anchors cannot be averaged.
    anchors_wh: tuple[Level, Level, Level] = (
        ((10, 13), (16, 30), (33, 23)),
        ((30, 61), (62, 45), (59, 119)),
        ((116, 90), (156, 198), (373, 326)),
    )


class YoloV7(Detector):
    nms_iou = NMS_IOU
    first_class_row = BOX_AND_OBJECTNESS

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, YoloV7Tiny(len(architecture.classes)))
        self._layout = parse_layout(Layout, architecture.layout)
        self._class_logits = nn.Identity()  # a place to hook, as no layer gives only class logits

    def loss(self, images: Tensor, targets: Targets, progress: float) -> dict[str, Tensor]:
        logits, grid = self.training_outputs(images).float(), self._grid(images)
        rest, classes = logits.tensor_split([BOX_AND_OBJECTNESS], -1)
        classes = self._class_logits(classes.mT).mT
        return yolov7_loss(torch.cat([rest, classes], -1), grid, targets)

    def class_layers(self) -> list[nn.Module]:
        return [self._class_logits]

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, grid = self.forward(images).float(), self._grid(images)
        probabilities = logits[..., 4:].sigmoid()
        return grid.decode(logits[..., :4]), probabilities[..., :1] * probabilities[..., 1:]

    def in_backbone(self, name: str) -> bool:
        return name.startswith("backbone.")

    def in_head(self, name: str) -> bool:
        return name.startswith(("head.", "head_stems."))

    def deployed(self) -> Self:
        twin = super().deployed()
        twin.one_label = True
        for block in twin.network.modules():
            if isinstance(block, Conv):
                block.fuse()
        return twin

    def _grid(self, images: Tensor) -> Grid:
        return Grid(images.new_tensor(self._layout.anchors_wh), *images.shape[-2:])


def create(name: str, weights: str, classes: list[str], image_size: int) -> Detector:
    if weights == "none":
        return YoloV7(architecture_of("yolov7", classes, image_size, Layout()))
    path = locate(weights, URL)
    published = read_published(path)
    anchors = {"anchors_wh": published.anchors_wh.tolist()}
    layout = parse_layout(Layout, anchors, f"{path} is not YOLOv7-tiny")
    detector = YoloV7(architecture_of("yolov7", classes, image_size, layout))

    # Each anchor of a cell has its box, its objectness and then its classes.
    kept = {row: row for row in range(BOX_AND_OBJECTNESS)} | {
        BOX_AND_OBJECTNESS + row: BOX_AND_OBJECTNESS + theirs
        for row, theirs in matching_rows(classes, published.classes).items()
    }
    own_width = BOX_AND_OBJECTNESS + len(classes)
    their_width = len(published.state["head.0.bias"]) // ANCHORS_PER_CELL
    rows = {
        anchor * own_width + row: anchor * their_width + theirs
        for anchor in range(ANCHORS_PER_CELL)
        for row, theirs in kept.items()
    }
    class_rows = {key: rows for key in published.state if key.startswith("head.")}
    load_pretrained(detector.network, published.state, path, class_rows)
    return detector


def rebuild(architecture: Architecture) -> Detector:
    return YoloV7(architecture)
