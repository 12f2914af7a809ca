"""Boxes as tensors of shape (..., 4)."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7


def to_cxcywh(boxes_xyxy: Tensor) -> Tensor:
    low, high = boxes_xyxy[..., :2], boxes_xyxy[..., 2:]
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    centre, size = boxes_cxcywh[..., :2], boxes_cxcywh[..., 2:]
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def extent(images: Tensor) -> Tensor:
    """(width, height, width, height), which scales normalized boxes to pixels."""
    height, width = images.shape[-2:]
    one = images.new_ones((), dtype=torch.float32)  # a traced size must not become a constant
    return torch.stack([one * width, one * height] * 2)


def iou(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    """The IoU of each box with its counterpart, after broadcasting."""
    low = torch.maximum(a_xyxy[..., :2], b_xyxy[..., :2])
    high = torch.minimum(a_xyxy[..., 2:], b_xyxy[..., 2:])
    shared = (high - low).clamp(min=0).prod(dim=-1)
    return shared / (_area(a_xyxy) + _area(b_xyxy) - shared + _EPSILON)


def complete_iou(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    """IoU less penalties for distance and for shape (Zheng et al., 2020)."""
    overlap = iou(a_xyxy, b_xyxy)
    a, b = to_cxcywh(a_xyxy), to_cxcywh(b_xyxy)
    low = torch.minimum(a_xyxy[..., :2], b_xyxy[..., :2])
    high = torch.maximum(a_xyxy[..., 2:], b_xyxy[..., 2:])
    distance = (a - b)[..., :2].square().sum(-1) / ((high - low).square().sum(-1) + _EPSILON)
    shape = (2 / math.pi * (_slope(a) - _slope(b))).square()
    weight = (shape / (1 - overlap + shape + _EPSILON)).detach()
    return overlap - distance - weight * shape


def _area(boxes_xyxy: Tensor) -> Tensor:
    return (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).prod(dim=-1)


def _slope(boxes_cxcywh: Tensor) -> Tensor:
    return torch.atan(boxes_cxcywh[..., 2] / (boxes_cxcywh[..., 3] + _EPSILON))
