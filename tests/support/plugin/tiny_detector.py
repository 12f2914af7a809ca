"""A real detector of a few thousand weights, added the way that a user's package would add one."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

from feddet.config.architecture import Architecture
from feddet.detectors.interface import Detector

STRIDE = 16
BROKEN_LABEL = "TINY_BROKEN_LABEL"  # names a label whose boxes make the loss NaN
SECONDS_PER_IMAGE = "TINY_SECONDS_PER_IMAGE"  # that it sleeps, as a slow machine
MOST_THREADS = "TINY_MOST_THREADS"  # with more, the network fails


class Tiny(Detector):
    """Each cell predicts the object whose centre it holds."""

    def __init__(self, architecture):
        layers = []
        for inputs, outputs in [(3, 8), (8, 16), (16, 16), (16, 16)]:
            convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.SiLU()]
        head = nn.Conv2d(16, 4 + len(architecture.classes), 3, padding=1)
        super().__init__(architecture, nn.Sequential(*layers, nn.Dropout(0.05), head))

    def _predict(self, images):
        assert torch.get_num_threads() <= float(os.environ.get(MOST_THREADS, "inf"))
        if seconds := os.environ.get(SECONDS_PER_IMAGE):
            time.sleep(len(images) * float(seconds))
        with self.autocast(images):
            return self.network(images).float().permute(0, 2, 3, 1)

    def loss(self, images, targets, progress):
        cells = self._predict(images)
        corners = targets.boxes_xyxy / STRIDE
        column, row = ((corners[:, :2] + corners[:, 2:]) / 2).long().T
        wanted = torch.zeros_like(cells[..., 4:])
        wanted[targets.image_index, row, column, targets.labels] = 1
        offsets = corners - torch.stack([column, row, column, row], 1)
        misses = cells[targets.image_index, row, column, :4] - offsets
        if BROKEN_LABEL in os.environ and int(os.environ[BROKEN_LABEL]) in targets.labels:
            misses = misses * torch.nan
        return {
            "cls": 10 * functional.binary_cross_entropy_with_logits(cells[..., 4:], wanted),
            "box": misses.abs().sum() / max(1, misses.numel()),
        }

    def detect(self, images, min_confidence):
        cells = self._predict(images)
        rows, columns = torch.meshgrid(*map(torch.arange, cells.shape[1:3]), indexing="ij")
        boxes = (cells[..., :4] + torch.stack([columns, rows, columns, rows], -1)) * STRIDE
        confidences, labels = cells[..., 4:].sigmoid().max(-1, keepdim=True)
        found = torch.cat([boxes, confidences, labels], -1).flatten(1, 2)
        found = [each[each[:, 4] >= min_confidence] for each in found]
        return [each[each[:, 4].argsort(descending=True)] for each in found]

    def in_backbone(self, name):
        return int(name.partition(".")[0]) < 6

    def in_head(self, name):
        return name.startswith("13.")


def create(name, weights, classes, image_size):
    return Tiny(Architecture(family="tiny", classes=classes, image_size=image_size, layout={}))


def rebuild(architecture):
    return Tiny(architecture)
