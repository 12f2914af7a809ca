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
from feddet.data.survey import IMAGES_TO_CHECK, IMAGES_TO_MEASURE, measure_extents, range_warning
from feddet.data.tree import IMAGE_SUFFIXES, Tree
from feddet.errors import FeddetError
from feddet.inference.truncation import checked_at_its_end

ImageInput = str | os.PathLike[str] | NDArray[Any] | Image.Image
_Validated = Path | NDArray[Any] | Image.Image


def open_input(
    given: ImageInput | Iterable[ImageInput], pixel_range: PixelRange | None = None
) -> Source:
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


def _open_list(given: Sequence[ImageInput], pixel_range: PixelRange | None) -> Source:
    """An image that cannot be read is an error, so that the results line up with the list."""
    if not given:
        raise FeddetError("the list of images is empty")
    inputs = [_validated(image, index) for index, image in enumerate(given)]
    paths = [image for image in inputs if isinstance(image, Path)]
    # Relative to this, a name is safe to use in the output folder.
    common = os.path.commonpath([path.parent for path in paths]) if paths else ""
    problems: list[str] = []
    pixel_range = _range_for(inputs, pixel_range, problems)

    def frame(index: int) -> Frame:
        image = inputs[index]
        name = image.relative_to(common).as_posix() if isinstance(image, Path) else None
        return Frame(index, name, images.as_8_bits(_read(image), pixel_range))

    first = frame(0)  # now, so that nothing is written for a lone image that is damaged
    frames = (frame(index) if index else first for index in range(len(inputs)))
    name = f"{len(inputs):,} images" if inputs[1:] else str(given[0]) if paths else "1 image"
    return Source(name, frames, length=len(inputs), problems=problems)


def _validated(image: object, index: int) -> _Validated:
    if isinstance(image, str | os.PathLike):
        path = Path(os.path.abspath(image))  # noqa: PTH100, as Path's would keep each ".."
        if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
            raise FeddetError(
                f"{image}: a list holds only images; give a folder or video by itself"
            )
        images.read_header(path)
        return path
    if isinstance(image, Image.Image) and all(image.size):
        return image
    what = f"a {type(image).__name__}"
    if isinstance(image, np.ndarray):
        has_pixels = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))
        if has_pixels and image.size and image.dtype.kind in "uif":
            return image
        what = f"an array of {image.dtype} with the shape {image.shape}"
    raise FeddetError(
        f"image {index} is {what}; give a path, a PIL image, or a NumPy array of numbers that is "
        "(height, width, 3) RGB or (height, width) grey"
    )


def _read(image: _Validated) -> Pixels | DeepPixels:
    if isinstance(image, Path):
        return images.read_pixels(image)
    return images.from_array(image) if isinstance(image, np.ndarray) else images.from_pillow(image)


def _is_deep_in_memory(image: _Validated) -> bool:
    if isinstance(image, np.ndarray):
        return image.dtype != np.uint8
    return isinstance(image, Image.Image) and image.mode.startswith(("I", "F"))


def _range_for(
    inputs: Sequence[_Validated], given: PixelRange | None, problems: list[str]
) -> PixelRange | None:
    count = IMAGES_TO_CHECK if given else IMAGES_TO_MEASURE
    in_files = measure_extents((image for image in inputs if isinstance(image, Path)), count)
    in_memory = [*filter(_is_deep_in_memory, inputs)]
    spread = in_memory[:: 1 + len(in_memory) // count]
    extents = in_files + [Extent.of(np.asarray(_read(image), np.float32)) for image in spread]
    if given or not extents:
        problems.extend(filter(None, [given and range_warning(given, extents)]))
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
