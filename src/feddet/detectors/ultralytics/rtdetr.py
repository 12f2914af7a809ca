"""Ultralytics' RT-DETR."""

from typing import Any

from torch import Tensor

from feddet.config.architecture import Architecture
from feddet.detectors.detr import Detr
from feddet.detectors.geometry import extent, to_xyxy
from feddet.detectors.interface import Targets
from feddet.detectors.ultralytics.changes import apply_changes
from feddet.detectors.ultralytics.common import UltralyticsDetector, library_batch
from feddet.detectors.ultralytics.layout import Layout
from feddet.detectors.ultralytics.library import tasks


class RtDetr(UltralyticsDetector, Detr):
    def __init__(self, architecture: Architecture, layout: Layout) -> None:
        description = layout.as_yaml(len(architecture.classes))
        super().__init__(architecture, tasks.RTDETRDetectionModel(description, verbose=False))
        apply_changes(self.network, layout.changes)
        self.queries = self.head.num_queries

    def loss(self, images: Tensor, targets: Targets, progress: float) -> dict[str, Tensor]:
        batch = library_batch(images, targets)
        batch["gt_groups"] = targets.image_index.bincount(minlength=len(images)).tolist()
        total, _ = self.network.loss(batch, self._decode(images, batch))
        return {"set": total}

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        _, (boxes_cxcywh, logits, *_) = self._decode(images, None)  # (layers, n, queries, ...)
        return to_xyxy(boxes_cxcywh[-1]) * extent(images), logits[-1].sigmoid()

    def _decode(self, images: Tensor, batch: dict[str, Any] | None) -> Any:
        """The decoder refines boxes in every layer, so all of it runs in float32."""
        self.head.shapes = []  # anchors kept from inference mode would break a backward pass
        return self.head([features.float() for features in self.features(images)], batch)
