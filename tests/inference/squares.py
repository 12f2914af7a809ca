"""A film of two moving squares, and a detector that finds them by colour."""

import cv2
import numpy as np
import torch

from feddet.config.architecture import Architecture
from feddet.detectors.interface import Detector

HEIGHT, WIDTH = 128, 256


def boxes_at(step):
    return [[10 + 3 * step, 10, 50 + 3 * step, 50], [200 - 2 * step, 70, 240 - 2 * step, 110]]


def frame_at(step, brightness=(255, 255)):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes_at(step)):
        pixels[y1:y2, x1:x2, channel] = brightness[channel]
    return pixels


def save_video(path, frames, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (WIDTH, HEIGHT))
    for step in range(frames):
        writer.write(np.ascontiguousarray(frame_at(step)[..., ::-1]))
    writer.release()
    return path


class ColourDetector(Detector):
    """Its confidence is a square's brightness."""

    loss = in_backbone = in_head = None

    def __init__(self):
        about = Architecture(family="colour", classes=["red", "green"], image_size=WIDTH, layout={})
        super().__init__(about, torch.nn.Linear(1, 1))

    def candidates(self, images):
        planes = images[0, :2].numpy()
        peaks = planes.max(axis=(1, 2))
        bright = (planes > 0.6 * peaks[:, None, None]).astype(np.uint8)
        boxes = [[x, y, x + w, y + h] for x, y, w, h in map(cv2.boundingRect, bright)]
        return torch.tensor([boxes]).float(), torch.tensor(peaks).diag()[None]
