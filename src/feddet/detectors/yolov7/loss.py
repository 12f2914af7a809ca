"""The lead head's label assignment and loss. The tiny model has no auxiliary head.

The paper gives no gains. The three terms here are sums over anchors divided by the number of
positives, so that their balance does not change with the image size or the class count.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from feddet.detectors.geometry import complete_iou, iou
from feddet.detectors.interface import Targets
from feddet.detectors.yolov7.grid import Grid
from feddet.detectors.yolov7.network import BOX_AND_OBJECTNESS

_BOX_GAIN = 5.0
_IOU_COST = 3.0
_MOST_POSITIVES = 10


def yolov7_loss(logits: Tensor, grid: Grid, targets: Targets) -> dict[str, Tensor]:
    """`logits` is (n, anchors, 5 + classes)."""
    boxes_xyxy = grid.decode(logits[..., :4]).flatten(0, 1)
    indices, usable = grid.candidates(targets.boxes_xyxy)
    indices = indices + targets.image_index[:, None] * logits.shape[1]
    logits = logits.flatten(0, 1)
    objects, anchors = assign(logits, boxes_xyxy, indices, usable, targets)

    overlap = complete_iou(boxes_xyxy[anchors], targets.boxes_xyxy[objects])
    objectness = torch.zeros_like(logits[:, 4])
    objectness[anchors] = overlap.detach().clamp(min=0)
    class_logits = logits[anchors, BOX_AND_OBJECTNESS:]
    classes = one_hot(targets.labels[objects], class_logits.shape[1]).float()
    sums = {
        "box": _BOX_GAIN * (1 - overlap).sum(),
        "object": binary_cross_entropy_with_logits(logits[:, 4], objectness, reduction="sum"),
        "class": binary_cross_entropy_with_logits(class_logits, classes, reduction="sum"),
    }
    return {name: total / max(len(anchors), 1) for name, total in sums.items()}


@torch.no_grad()
def assign(
    logits: Tensor, boxes_xyxy: Tensor, indices: Tensor, usable: Tensor, targets: Targets
) -> tuple[Tensor, Tensor]:
    """Pairs of an object and an anchor, as two (positives,) indices, by SimOTA.

    Each object takes its k cheapest candidates, where k is the sum of its best overlaps. An anchor
    that several objects take goes to the one for which it is cheapest. `logits` and `boxes_xyxy`
    have a row for every anchor of the batch; `indices` and `usable` are (m, candidates).
    """
    overlap = iou(boxes_xyxy[indices], targets.boxes_xyxy[:, None]) * usable
    probabilities = logits[indices][..., 4:].sigmoid()
    joint = (probabilities[..., :1] * probabilities[..., 1:]).sqrt().logit(eps=1e-7)
    classes = one_hot(targets.labels, joint.shape[-1]).float()[:, None].expand_as(joint)
    cost = binary_cross_entropy_with_logits(joint, classes, reduction="none").sum(dim=-1)
    cost = (cost - _IOU_COST * (overlap + 1e-8).log()).where(usable, torch.inf)

    k = overlap.topk(_MOST_POSITIVES).values.sum(dim=1, keepdim=True).floor().clamp(min=1)
    rank = cost.argsort(dim=1, stable=True).argsort(dim=1)
    objects, slots = torch.where((rank < k) & usable)

    order = cost[objects, slots].argsort(stable=True)
    anchors, by_anchor = indices[objects, slots][order].sort(stable=True)
    cheapest = anchors.diff(prepend=anchors.new_tensor([-1])) != 0
    return objects[order][by_anchor][cheapest], anchors[cheapest]
