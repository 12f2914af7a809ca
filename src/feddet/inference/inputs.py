"""Turns what `predict` is given into frames: files, folders, arrays, PIL images or a video."""

import os
import re
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feddet.boxes import Pixels
from feddet.data import images
from feddet.data.images import UnreadableImageError
from feddet.data.pixel_range import DeepPixels, Extent, PixelRange
from feddet.data.sources import VIDEO_SUFFIXES, Frame, Source, open_source
from feddet.data.survey import TO_CHECK, TO_MEASURE, misfit, survey
from feddet.data.tree import IMAGE_SUFFIXES, Tree
from feddet.errors import FeddetError
from feddet.inference.truncation import checked_at_its_end

Still = str | os.PathLike[str] | NDArray[Any] | Image.Image
_Checked = Path | NDArray[Any] | Image.Image


def open_input(given: Still | Iterable[Still], pixel_range: PixelRange | None = None) -> Source:
    if not isinstance(given, str | os.PathLike):
        is_batch = isinstance(given, np.ndarray) and given.ndim == 4
        is_one = not is_batch and (hasattr(given, "shape") or not isinstance(given, Iterable))
        return _open_list([given] if is_one else list(given), pixel_range)  # type: ignore[list-item,arg-type]
    path = Path(given)
    if path.is_dir():
        return _open_folder(path, pixel_range)
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return _open_list([path], pixel_range)
    video = open_source(os.fspath(given))
    return video if video.live else checked_at_its_end(video, os.fspath(given))


def _open_folder(folder: Path, pixel_range: PixelRange | None) -> Source:
    """An image that cannot be read is reported and skipped."""
    tree = Tree(folder)
    problems = [str(problem) for problem in tree.problems]
    if videos := tree.files(*VIDEO_SUFFIXES):
        problems.append(
            f"left out {len(videos)} videos, such as {min(videos)}; name each by itself"
        )
    if not tree.images:
        raise FeddetError("; ".join([f"{folder} holds no images", *problems]))
    names = sorted(tree.images, key=_numbers_by_value)
    pixel_range = _range_for([folder / name for name in names], pixel_range, problems)

    def frames() -> Generator[Frame]:
        for index, name in enumerate(names):
            try:
                yield Frame(index, name, images.load_image(folder / name, pixel_range))
            except UnreadableImageError as error:
                problems.append(str(error))

    return Source(str(folder), frames(), folder, len(names), problems=problems)


def _open_list(given: Sequence[Still], pixel_range: PixelRange | None) -> Source:
    """An image that cannot be read is an error, so that the results line up with the list."""
    if not given:
        raise FeddetError("the list of images is empty")
    stills = [_checked(still, index) for index, still in enumerate(given)]
    paths = [still for still in stills if isinstance(still, Path)]
    # Relative to this, a name is safe to use in the output folder.
    common = os.path.commonpath([path.parent for path in paths]) if paths else ""
    problems: list[str] = []
    pixel_range = _range_for(stills, pixel_range, problems)

    def frame(index: int) -> Frame:
        still = stills[index]
        name = still.relative_to(common).as_posix() if isinstance(still, Path) else None
        return Frame(index, name, images.as_8_bits(_read(still), pixel_range))

    first = frame(0)  # now, so that nothing is written for a lone image that is damaged
    frames = (frame(index) if index else first for index in range(len(stills)))
    name = f"{len(stills):,} images" if stills[1:] else str(given[0]) if paths else "1 image"
    return Source(name, frames, length=len(stills), problems=problems)


def _checked(still: object, index: int) -> _Checked:
    if isinstance(still, str | os.PathLike):
        path = Path(os.path.abspath(still))  # noqa: PTH100, as Path's would keep each ".."
        if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
            raise FeddetError(
                f"{still}: a list holds only images; give a folder or video by itself"
            )
        images.read_header(path)
        return path
    if isinstance(still, Image.Image) and all(still.size):
        return still
    what = f"a {type(still).__name__}"
    if isinstance(still, np.ndarray):
        has_pixels = still.ndim == 2 or (still.ndim == 3 and still.shape[2] in (1, 3, 4))
        if has_pixels and still.size and still.dtype.kind in "uif":
            return still
        what = f"an array of {still.dtype} with the shape {still.shape}"
    raise FeddetError(
        f"image {index} is {what}; give a path, a PIL image, or a NumPy array of numbers that is "
        "(height, width, 3) RGB or (height, width) grey"
    )


def _read(still: _Checked) -> Pixels | DeepPixels:
    if isinstance(still, Path):
        return images.read_pixels(still)
    return images.from_array(still) if isinstance(still, np.ndarray) else images.from_pillow(still)


def _is_deep_in_memory(still: _Checked) -> bool:
    if isinstance(still, np.ndarray):
        return still.dtype != np.uint8
    return isinstance(still, Image.Image) and still.mode.startswith(("I", "F"))


def _range_for(
    stills: Sequence[_Checked], given: PixelRange | None, problems: list[str]
) -> PixelRange | None:
    count = TO_CHECK if given else TO_MEASURE
    in_files = survey((still for still in stills if isinstance(still, Path)), count)
    in_memory = [*filter(_is_deep_in_memory, stills)]
    spread = in_memory[:: 1 + len(in_memory) // count]
    extents = in_files + [Extent.of(np.asarray(_read(still), np.float32)) for still in spread]
    if given or not extents:
        problems.extend(filter(None, [given and misfit(given, extents)]))
        return given
    measured = PixelRange.covering(extents)
    low, high = min(extent.low for extent in extents), max(extent.high for extent in extents)
    if not in_files and low >= 0 and high < 256:  # an 8-bit picture that was cast, or scaled to 1
        measured = PixelRange(0, 1 if high <= 1 else 256)
    problems.append(
        f"the run has no pixel range for images of more than 8 bits, so {measured} is taken from "
        "these; give --pixel-range to hold it steady"
    )
    return measured


def _numbers_by_value(name: str) -> list[str | int]:
    """So that frame 9 comes before frame 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
