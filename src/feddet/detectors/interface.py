"""What training and scoring need of a detector."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from feddet.config.architecture import Architecture
from feddet.detectors.cuda_graphs import Graphs
from feddet.detectors.selection import MAX_DETECTIONS, select
from feddet.errors import FeddetError


@dataclass(frozen=True)
class Targets:
    """The m objects of a batch, in order of image."""

    image_index: Tensor  # (m,) int64
    labels: Tensor  # (m,) int64
    boxes_xyxy: Tensor  # (m, 4) float32, in pixels of the batch


class Detector(ABC):
    """A network with its loss and its box decoding.

    `images` is always (n, 3, height, width) float32 RGB in [0, 1], channels-last, on the network's
    device, with sides that are multiples of 32 and need not be equal. The caller sets the
    network's mode. No method may fuse or otherwise alter the network.
    """

    nms_iou: float | None = None  # None for a network that needs no non-maximum suppression
    one_label = False  # whether a box competes only in its best class, which lowers AP
    max_detections = MAX_DETECTIONS  # for one image; the caller of `detect` may raise it
    queries: int | None = None  # a DETR finds at most one object with each of its queries
    first_class_row = 0  # in a layer that has rows for a box too
    native_suffix = ""  # of the file that `save_native` writes, or empty for a folder

    def __init__(self, architecture: Architecture, network: nn.Module) -> None:
        self.architecture = architecture
        self.network = network
        self.precision = torch.float32
        self.loads = 0  # of weights, so that a trainer can tell whether its own are still there
        self.graphs: Graphs | None = None

    def autocast(self, images: Tensor) -> torch.autocast:
        """The context of the network's forward pass. Losses and decoding stay outside it."""
        mixed = self.precision != torch.float32
        precision = self.precision if mixed else None
        # A cached cast of a weight would go stale in a CUDA graph.
        return torch.autocast(images.device.type, precision, mixed, cache_enabled=not self.graphs)

    def training_outputs(self, images: Tensor) -> Any:
        """The network's own forward pass, for `loss`. On a GPU it may be replayed from a graph."""
        return self.graphs(images, self.precision) if self.graphs else self.forward(images)

    def forward(self, images: Tensor) -> Any:
        with self.autocast(images):
            return self.network(images)

    @contextmanager
    def in_precision(self, precision: torch.dtype) -> Iterator[None]:
        usual, self.precision = self.precision, precision
        try:
            yield
        finally:
            self.precision = usual

    @abstractmethod
    def loss(self, images: Tensor, targets: Targets, progress: float) -> dict[str, Tensor]:
        """Named float32 scalars, whose sum is minimized. Each is a mean and not a sum over images.

        `progress` is the share of the whole run that is done.
        """

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Float32 (n, k, 4) xyxy boxes in pixels, and their (n, k, classes) confidences.

        This is what ONNX holds. A detector defines either this or `detect`.
        """
        raise FeddetError(f"{self.architecture.family} detectors cannot be exported to ONNX")

    def detect(self, images: Tensor, min_confidence: float) -> list[Tensor]:
        """For each image, (k, 6) float32 rows of x1, y1, x2, y2, confidence, label; best first."""
        boxes_xyxy, scores = self.candidates(images)
        if self.precision == torch.float16 and not (boxes_xyxy.sum() + scores.sum()).isfinite():
            with self.in_precision(torch.float32):  # An overflow would look like an empty image.
                boxes_xyxy, scores = self.candidates(images)
        if self.one_label:
            scores = scores.where(scores == scores.amax(dim=-1, keepdim=True), -1)
        return select(boxes_xyxy, scores, min_confidence, self.nms_iou, self.max_detections)

    def class_layers(self) -> list[nn.Module]:
        """The layers that give a logit for each class, and for a softmax one more.

        Classes are the last axis of a linear layer's output, and the second of any other's. With
        no such layer, no class can be left out of the loss.
        """
        return []

    def architecture_for(self, classes: list[str]) -> Architecture:
        """Of a network that differs only in its layers' rows for the classes."""
        return self.architecture.model_copy(update={"classes": classes})

    def deployed(self) -> Self:
        """A copy that only predicts, as the family's own library would: fused, for instance."""
        twin = copy.deepcopy(self)
        twin.network.eval().requires_grad_(False)
        return twin

    def save_native(self, path: Path) -> None:
        """Write the model in the form that the family's own library loads."""
        raise FeddetError(
            f"{self.architecture.family} detectors have no library of their own; "
            "export with --format onnx or --format safetensors"
        )

    @abstractmethod
    def in_backbone(self, name: str) -> bool:
        """Whether this key of the network's state belongs to the backbone."""

    @abstractmethod
    def in_head(self, name: str) -> bool:
        """Whether this key belongs to the layers that predict boxes and classes."""
