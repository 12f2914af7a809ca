"""Where frames come from: a video file, a camera or a stream."""

import os
import re
from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import cv2

from feddet.boxes import Pixels
from feddet.errors import FeddetError

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for family in ("mp4 m4v mov 3gp avi mkv webm", "mpg mpeg ts mts m2ts wmv asf flv ogv mjpeg")
    for suffix in family.split()
) | {".h264", ".h265"}
_STREAM = re.compile(r"(rtsps?|rtmps?|https?)://", re.IGNORECASE)
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,4})")
_TIMEOUT_MS = 10_000
_USUAL_FPS = 25.0


@dataclass(frozen=True)
class Frame:
    index: int  # its place in the source, counting frames that were dropped or unreadable
    name: str | None  # an image's path within the source
    pixels: Pixels


@dataclass(frozen=True)
class Source:
    name: str  # fit to print: without a password
    frames: Generator[Frame]
    path: Path | None = None
    length: int | None = None
    fps: float | None = None  # None for images
    live: bool = False  # frames keep coming whether or not they are read
    problems: list[str] = field(default_factory=list)  # grows as frames are read


def open_source(source: str | Path) -> Source:
    text, path = str(source), Path(source)
    if _STREAM.match(text):
        return _video(re.sub(r"(?<=://).*@|\?[^@]*$", "", text), _capture(text))
    if not path.is_file() and (camera := _CAMERA.fullmatch(text)):
        return _video(f"camera {camera[1]}", _capture(int(camera[1])))
    if not path.exists():
        raise FeddetError(f"{text} does not exist; name an image, a folder, a video or a stream")
    if path.suffix.lower() in VIDEO_SUFFIXES:
        if re.search("[\ud800-\udfff]", str(path.absolute())):  # OpenCV would crash on it
            raise FeddetError(f"the path {text!a} is not UTF-8; rename it")
        # Absolute, or FFmpeg would take the start of `12:30.mp4` for a protocol.
        return _video(text, _capture(str(path.absolute())), path)
    raise FeddetError(f"{text} is not an image or a video of a type that feddet reads")


def _capture(address: str | int) -> cv2.VideoCapture:
    # FFmpeg's and OpenCV's own complaints are cryptic, and would print a stream's password.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if isinstance(address, int):
        return cv2.VideoCapture(address)
    opening, reading = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, (opening, _TIMEOUT_MS, reading, _TIMEOUT_MS))


def _video(name: str, capture: cv2.VideoCapture, path: Path | None = None) -> Source:
    if not capture.isOpened():
        advice = "it is damaged or not a video" if path else "check its address and that it is on"
        raise FeddetError(f"cannot open {name}: {advice}")
    stated, fps = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    length = int(stated) if stated > 0 else None
    live = path is None and length is None
    problems = []

    def frames() -> Generator[Frame]:
        try:
            for index in count():
                read, bgr = capture.read()
                if not read:
                    break
                yield Frame(index, None, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))  # type: ignore[arg-type]
        finally:
            capture.release()
        if live:
            problems.append(f"{name} stopped sending after {index} frames")

    fps = fps if 0 < fps < 1000 else _USUAL_FPS
    return Source(name, frames(), path, length, fps, live, problems)
