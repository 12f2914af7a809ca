"""Which anchors an image has, what box each predicts, and which of them can reach an object."""

import torch
from torch import Tensor

from feddet.detectors.geometry import to_cxcywh, to_xyxy
from feddet.detectors.yolov7.network import ANCHORS_PER_CELL, STRIDES

# A prediction is between nothing and this many times its anchor's size.
_ANCHOR_RATIO = 4.0


class Grid:
    def __init__(self, anchors_wh: Tensor, height: int, width: int) -> None:
        self._anchors_wh = anchors_wh  # (levels, anchors per cell, 2), in pixels
        self._shapes = [(height // stride, width // stride) for stride in STRIDES]

    def decode(self, logits: Tensor) -> Tensor:
        """(n, anchors, 4) xyxy boxes from as many logits."""
        cell_xy, stride, anchor_wh = self._priors().split([2, 1, 2], dim=-1)
        spread = 2 * logits.sigmoid()
        centre = (cell_xy + spread[..., :2] - 0.5) * stride
        return to_xyxy(torch.cat([centre, spread[..., 2:].square() * anchor_wh], dim=-1))

    def candidates(self, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """For each of m objects, the (m, 27) anchors near it, and whether each can reach it.

        They are those of the cell that holds its centre and of the two cells nearest to that.
        """
        centre, size = to_cxcywh(boxes_xyxy).chunk(2, dim=-1)
        ratio = size[:, None, None].clamp(min=1e-3) / self._anchors_wh
        worst = torch.maximum(ratio, 1 / ratio).amax(dim=-1)  # (m, levels, anchors per cell)
        # An object of a shape that no anchor reaches is still learnt, by the closest.
        fits = (worst < _ANCHOR_RATIO) | (worst == worst.amin(dim=(1, 2), keepdim=True))
        slots = torch.arange(ANCHORS_PER_CELL, device=centre.device)
        steps = slots.new_tensor([[0, 0], [1, 0], [0, 1]])
        indices, usable, first = [], [], 0
        for level, (rows, columns) in enumerate(self._shapes):
            position, limit = centre / STRIDES[level], slots.new_tensor([columns, rows])
            home = position.long().clamp(min=0).minimum(limit - 1)
            towards = torch.where(position - home < 0.5, -1, 1)
            cells = home[:, None] + steps * towards[:, None]  # (m, 3, 2)
            inside = ((cells >= 0) & (cells < limit)).all(dim=-1)
            cell_index = (cells[..., 1] * columns + cells[..., 0]) * inside
            indices.append(first + cell_index[..., None] * ANCHORS_PER_CELL + slots)
            usable.append(inside[..., None] & fits[:, None, level])
            first += rows * columns * ANCHORS_PER_CELL
        return torch.cat(indices, dim=1).flatten(1), torch.cat(usable, dim=1).flatten(1)

    def _priors(self) -> Tensor:
        """(anchors, 5): each one's column, row, stride, width and height."""
        levels = []
        for shape, stride, sizes in zip(self._shapes, STRIDES, self._anchors_wh, strict=True):
            rows, columns = (torch.arange(n, device=sizes.device).float() for n in shape)
            y, x, w = torch.meshgrid(rows, columns, sizes[:, 0], indexing="ij")
            parts = [x, y, torch.full_like(x, stride), w, sizes[:, 1].expand_as(x)]
            levels.append(torch.stack(parts, dim=-1).reshape(-1, 5))
        return torch.cat(levels)
