"""The folder that `predict` fills: annotated images or video, and a line of JSON for each frame."""

from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from feddet.boxes import Pixels
from feddet.data.sources import Source
from feddet.errors import FeddetError
from feddet.inference.results import FrameResult
from feddet.inference.video import VideoWriter
from feddet.report.drawing import draw_boxes


def unused_folder(stem: str) -> Path:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(path for path in map(Path, names) if not path.exists())


def check_folder(folder: Path, source: Source) -> None:
    if source.path and folder.resolve().is_relative_to(source.path.resolve()):
        raise FeddetError(f"{folder} is inside the source {source.path}; name another with --out")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FeddetError(f"{folder} exists and is not an empty folder; name another with --out")


class Output:
    def __init__(self, folder: Path, fps: float | None, *, draw: bool) -> None:
        """With `fps`, the annotated frames make one video, and otherwise an image each."""
        self._folder, self._fps, self._draw = folder, fps, draw
        self._video: VideoWriter | None = None

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        # By line, so that another program can follow a stream's results.
        self._lines = (self._folder / "detections.jsonl").open("x", 1, encoding="utf-8")
        return self

    def __exit__(self, *_: object) -> None:
        with self._lines:
            if self._video:
                self._video.close()

    def add(self, pixels: Pixels, result: FrameResult) -> None:
        self._lines.write(result.model_dump_json() + "\n")
        if not self._draw:
            return
        annotated = _annotate(pixels, result)
        if not self._fps:
            self._save_image(annotated, result.image or f"{result.index}.jpg")
            return
        path = self._folder / "video.mp4"
        self._video = self._video or VideoWriter(path, self._fps, result.width, result.height)
        self._video.add(annotated, result.index)

    def _save_image(self, pixels: Pixels, name: str) -> None:
        # a.jpg and a.png may both be there, so the old suffix stays.
        path = self._folder / "images" / (name if name.endswith(".jpg") else f"{name}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        while path.exists():
            path = path.with_name(f"{path.name}.jpg")
        Image.fromarray(pixels).save(path, quality=90)


def _annotate(pixels: Pixels, result: FrameResult) -> Pixels:
    boxes_xyxy = np.array([found.box_xyxy for found in result.objects]).reshape(-1, 4)
    labels = np.array([found.label for found in result.objects], np.int64)
    captions = [
        f"{found.name}{'' if found.track is None else f' #{found.track}'} {found.confidence:.2f}"
        for found in result.objects
    ]
    return draw_boxes(pixels, boxes_xyxy, labels, captions)
