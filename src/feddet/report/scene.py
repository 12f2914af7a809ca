"""One picture of a scene: its labels, and then what each model finds in it."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from feddet.boxes import Annotations, Detections, Floats, Ints, Pixels
from feddet.data.sample import Sample
from feddet.report.drawing import INK, draw_boxes, text_tile

MAX_VIEWS = 7
_PANEL_AREA = 640 * 320
_LONGEST_SIDE = 800
# The whole picture has under 1.3 million pixels, so even pure noise makes a PNG under 4 MB.
_AREA_OF_ALL_PANELS = 1_200_000
_GAP, _TITLE_HEIGHT, _FOOT_HEIGHT, _MIN_COLUMN = 16, 32, 24, 240
_BRIGHT, _DIM = (236, 240, 246), (150, 160, 176)


class View(NamedTuple):
    found: Detections
    confidence: float  # the lowest that is drawn


def pick_scene(samples: Sequence[Sample]) -> int:
    """The index of an image with the most classes, preferring one that shows each class large."""

    def merit(index: int) -> tuple[int, float]:
        sample = samples[index]
        boxes, labels = sample.annotations.boxes_xyxy, sample.annotations.labels
        shares = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (sample.width * sample.height)
        largest = [float(shares[labels == label].max()) for label in np.unique(labels)]
        return len(largest), min(largest, default=0)

    return max(range(len(samples)), key=merit)


def scene_png(
    pixels: Pixels,
    truth: Annotations,
    views: Mapping[str, View],
    classes: Sequence[str],
) -> bytes:
    """Boxes are in the coordinates of `pixels`. Only the first MAX_VIEWS models are shown."""
    shown = dict(islice(views.items(), MAX_VIEWS))
    height, width = pixels.shape[:2]
    area = min(_PANEL_AREA, _AREA_OF_ALL_PANELS / (len(shown) + 1))
    scale = min(math.sqrt(area / (width * height)), _LONGEST_SIDE / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    backdrop = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))

    def panel(boxes_xyxy: Floats, labels: Ints, captions: Sequence[str]) -> Pixels:
        return draw_boxes(backdrop, boxes_xyxy * scale, labels, captions)

    names = [classes[label] for label in truth.labels]
    panels = [("labels", panel(truth.boxes_xyxy, truth.labels, names))]
    for name, (found, confidence) in shown.items():
        kept = np.argsort(-found.confidences)[: np.count_nonzero(found.confidences >= confidence)]
        captions = [f"{classes[found.labels[row]]} {found.confidences[row]:.2f}" for row in kept]
        title = f"{name}, from confidence {confidence:g}"
        panels.append((title, panel(found.boxes_xyxy[kept], found.labels[kept], captions)))

    foot = f"the first {len(shown)} of {len(views)} models" if len(shown) < len(views) else " "
    buffer = io.BytesIO()
    _sheet(panels, foot).save(buffer, "PNG")
    return buffer.getvalue()


def _sheet(panels: Sequence[tuple[str, Pixels]], foot: str) -> Image.Image:
    height, width = panels[0][1].shape[:2]
    width = max(width, _MIN_COLUMN)
    step_x, step_y = width + _GAP, _TITLE_HEIGHT + height + _GAP // 2
    columns = min(len(panels), 2 if width > height else 4)
    rows = math.ceil(len(panels) / columns)
    sheet = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP + _FOOT_HEIGHT), INK)
    for index, (title, pixels) in enumerate(panels):
        row, column = divmod(index, columns)
        left, top = _GAP + column * step_x, _GAP // 2 + row * step_y
        sheet.paste(
            Image.fromarray(text_tile(title, 18, _BRIGHT, INK)[:, 5:width]), (left, top + 4)
        )
        sheet.paste(Image.fromarray(pixels), (left, top + _TITLE_HEIGHT))
    note = Image.fromarray(text_tile(foot, 13, _DIM, INK))
    sheet.paste(note, (_GAP - 4, sheet.height - _FOOT_HEIGHT - _GAP // 4))
    return sheet
