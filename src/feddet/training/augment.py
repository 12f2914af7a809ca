"""Flip, scale, shift, crop and mosaic on bytes; colour on the whole batch, on its device."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor

from feddet.boxes import Annotations, Floats, Ints, Pixels
from feddet.config.training import AugmentConfig
from feddet.data.cache import CachedImages
from feddet.data.fitting import PAD_GREY

_MIN_VISIBLE = 0.25  # of a box's area, for it to be kept after a crop
_MIN_SIDE_PX = 1.0
_CROPS_ANYWHERE = 0.2  # the share that ignore the objects, so that all the background is learnt
_LUMA = np.array([0.299, 0.587, 0.114])

Aim = Literal["centre", "object", "anywhere"]


@dataclass(frozen=True)
class Augmenter:
    images: CachedImages
    config: AugmentConfig
    flip_chance: float
    rng: np.random.Generator
    with_objects: Ints  # the indices of the images that have a box

    def draw(self, canvas: Pixels, index: int, progress: float) -> Annotations:
        """Fill `canvas` with a variation of image `index`, and return what is visible in it."""
        height, width = canvas.shape[:2]
        if self.rng.random() >= self.config.mosaic_at(progress):
            return self._paste(canvas, (0, 0, width, height), index, "centre")

        x, y = (int(side * self.rng.uniform(0.3, 0.7)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        sources = self.rng.permutation([index, *self.rng.integers(len(self.images), size=3)])
        tiles = [
            self._paste(canvas, window, source, "object")
            for window, source in zip(windows, sources, strict=True)
        ]
        return Annotations(
            np.concatenate([tile.boxes_xyxy for tile in tiles]),
            np.concatenate([tile.labels for tile in tiles]),
        )

    def draw_crop(self, canvas: Pixels, index: int) -> Annotations:
        """The same, for a canvas that is much smaller than the image."""
        height, width = canvas.shape[:2]
        aim: Aim = "anywhere" if self.rng.random() < _CROPS_ANYWHERE else "object"
        if aim == "object" and not len(self.images.samples[index].annotations.labels):
            index = self.rng.choice(self.with_objects) if len(self.with_objects) else index
        return self._paste(canvas, (0, 0, width, height), index, aim)

    def colour_maps(self, count: int) -> Floats:
        """(count, 4, 3): for each image, a matrix and then an offset, from bytes to [0, 1]."""
        brightness, saturation = self._factors(self.config.colour, (2, count, 1, 1))
        # Any more contrast would turn whatever stands in a shadow black.
        contrast = self._factors(self.config.colour / 4, (count, 1, 1))
        tint = self._factors(self.config.colour / 8, (count, 1, 3))
        matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA[:, None]
        gain = brightness * tint
        rows = [matrix * contrast * gain / 255, (1 - contrast) * gain / 2]
        return np.concatenate(rows, axis=1, dtype=np.float32)

    def _factors(self, spread: float, shape: tuple[int, ...]) -> Floats:
        return self.rng.uniform(1 - spread, 1 + spread, shape)

    def _paste(
        self, canvas: Pixels, window_xyxy: tuple[int, ...], index: int, aim: Aim
    ) -> Annotations:
        left, top, right, bottom = window_xyxy
        window = np.array([right - left, bottom - top])
        pixels, boxes = self.images.pixels[index], self.images.boxes_xyxy(index)
        size = np.array(pixels.shape[1::-1])
        scale = float(self._factors(self.config.scale, ()))

        if aim == "object" and len(boxes):
            # A crop at random would mostly miss small objects, and teach little.
            box = boxes[self.rng.integers(len(boxes))]
            scale = min(scale, *window / np.maximum(box[2:] - box[:2], 1))
            offset = self.rng.random(2) * (window - (box[2:] - box[:2]) * scale) - box[:2] * scale
            slack = window - size * scale
            offset = offset.clip(np.minimum(slack, 0), np.maximum(slack, 0))  # the least grey
        elif aim != "centre":
            offset = self.rng.random(2) * (window - size * scale)
        else:
            shift = self.rng.uniform(-self.config.shift, self.config.shift, 2)
            offset = (window - size * scale) / 2 + shift * window

        stretch = np.array([scale, scale])
        if self.rng.random() < self.flip_chance:
            stretch[0], offset[0] = -scale, window[0] - offset[0]

        # Boxes run along pixels' edges, and OpenCV maps pixels' centres.
        matrix = np.column_stack([np.diag(stretch), offset + (stretch - 1) / 2])
        canvas[top:bottom, left:right] = cv2.warpAffine(
            pixels, matrix, tuple(window), borderValue=(PAD_GREY,) * 3
        )

        corners = np.sort(boxes.reshape(-1, 2, 2) * stretch + offset, axis=1)  # (n, corner, xy)
        cropped = corners.clip(0, window)
        whole, visible = (c[:, 1] - c[:, 0] for c in (corners, cropped))  # (n, 2)
        kept = (visible.prod(1) >= _MIN_VISIBLE * whole.prod(1)) & (visible.min(1) >= _MIN_SIDE_PX)
        labels = self.images.samples[index].annotations.labels
        return Annotations((cropped[kept] + (left, top)).reshape(-1, 4), labels[kept])


def recolour(pixels: Tensor, colour_maps: Tensor) -> Tensor:
    """(n, height, width, 3) bytes to (n, 3, height, width) floats in [0, 1], channels-last."""
    flat = pixels.flatten(1, 2).float()
    mapped = torch.baddbmm(colour_maps[:, 3:], flat, colour_maps[:, :3]).clamp_(0, 1)
    return mapped.view(pixels.shape).permute(0, 3, 1, 2)
