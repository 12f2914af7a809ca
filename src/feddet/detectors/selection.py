"""From a network's many candidate boxes to an image's detections."""

import cv2
import numpy as np
import torch
from torch import Tensor

MAX_DETECTIONS = 300  # in one image, unless the data is known to hold more
NMS_IOU = 0.7
_MAX_CANDIDATES = 30_000


def select(
    boxes_xyxy: Tensor,
    scores: Tensor,
    min_confidence: float,
    nms_iou: float | None,
    most: int = MAX_DETECTIONS,
) -> list[Tensor]:
    """`Detector.detect`'s rows, from (n, candidates, 4) boxes and (n, candidates, classes) scores.

    A box competes in every class. `nms_iou` is None for a network that needs no suppression.
    """
    limit = most if nms_iou is None else _MAX_CANDIDATES
    found = []
    for image_boxes, image_scores in zip(boxes_xyxy.detach(), scores.detach(), strict=True):
        usable = image_boxes.isfinite().all(dim=1, keepdim=True)
        index, labels = torch.where((image_scores >= min_confidence) & usable)
        confidences, order = image_scores[index, labels].topk(min(limit, len(index)))
        rows = torch.column_stack([image_boxes[index[order]], confidences, labels[order]])
        found.append(rows if nms_iou is None else _suppress(rows, nms_iou, most))
    return found


def _suppress(rows: Tensor, iou: float, most: int) -> Tensor:
    """Greedy suppression within each class, of rows that come best first.

    It uses OpenCV's, because importing torchvision takes seconds.
    """
    if len(rows) < 2:
        return rows
    table = rows.cpu().numpy().astype(np.float64)
    boxes_xywh = np.hstack([table[:, :2], table[:, 2:4] - table[:, :2]])
    boxes_xywh[:, 0] += table[:, 5] * (np.ptp(table[:, :4]) + 1)  # No two classes overlap.
    ranks = np.arange(len(rows), 0, -1, dtype=np.float32)
    # A row's fate depends only on better rows, so the long tail is read only if it is needed.
    count = 2 * most
    while True:
        kept = cv2.dnn.NMSBoxes(boxes_xywh[:count], ranks[:count], 0, iou)  # type: ignore[arg-type]
        if len(kept) >= most or count >= len(rows):
            return rows[torch.as_tensor(kept[:most], dtype=torch.int64)]
        count *= 2
