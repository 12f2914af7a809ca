"""Where frames come from: an image, a folder, a video file, a camera or a stream."""

import os
import re
from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import cv2

from feddet.boxes import Pixels
from feddet.data.images import UnreadableImageError, load_image
from feddet.data.problems import Problems
from feddet.data.tree import IMAGE_SUFFIXES, Tree
from feddet.errors import FeddetError

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for family in ("mp4 m4v mov 3gp avi mkv webm", "mpg mpeg ts mts m2ts wmv asf flv ogv mjpeg")
    for suffix in family.split()
) | {".h264", ".h265"}
_STREAM = re.compile(r"(rtsps?|rtmps?|https?)://", re.IGNORECASE)
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,4})")
_PATIENCE_MS = 10_000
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
    if path.is_dir():
        return _folder(path)
    if not path.is_file() and (camera := _CAMERA.fullmatch(text)):
        return _video(f"camera {camera[1]}", _capture(int(camera[1])))
    if not path.exists():
        raise FeddetError(f"{text} does not exist; name an image, a folder, a video or a stream")
    if path.suffix.lower() in VIDEO_SUFFIXES:
        if re.search("[\ud800-\udfff]", str(path.absolute())):  # OpenCV would crash on it
            raise FeddetError(f"the path {text!a} is not UTF-8; rename it")
        # Absolute, or FFmpeg would take the start of `12:30.mp4` for a protocol.
        return _video(text, _capture(str(path.absolute())), path)
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise FeddetError(f"{text} is not an image or a video of a type that feddet reads")
    only = Frame(0, path.name, load_image(path))
    return Source(text, (frame for frame in [only]), path, length=1)


def _folder(path: Path) -> Source:
    listing = Problems()
    tree = Tree(path, listing)
    problems = [str(problem) for problem in listing]
    if videos := tree.files(*VIDEO_SUFFIXES):
        problems.append(
            f"left out {len(videos)} videos, such as {min(videos)}; name each by itself"
        )
    if not tree.images:
        raise FeddetError("; ".join([f"{path} holds no images", *problems]))

    def frames() -> Generator[Frame]:
        for index, name in enumerate(sorted(tree.images, key=_numbers_by_value)):
            try:
                yield Frame(index, name, load_image(path / name))
            except UnreadableImageError as error:
                problems.append(str(error))

    return Source(str(path), frames(), path, len(tree.images), problems=problems)


def _numbers_by_value(name: str) -> list[str | int]:
    """So that frame 9 comes before frame 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _capture(address: str | int) -> cv2.VideoCapture:
    # FFmpeg's and OpenCV's own complaints are cryptic, and would print a stream's password.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if isinstance(address, int):
        return cv2.VideoCapture(address)
    timeouts = (
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
        _PATIENCE_MS,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC,
        _PATIENCE_MS,
    )
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, timeouts)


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
        elif length and index < length - 1:  # some containers round their count up
            problems.append(f"{name} ended after {index} of the {length} frames that it declares")

    return Source(
        name, frames(), path, length, fps if 0 < fps < 1000 else _USUAL_FPS, live, problems
    )
