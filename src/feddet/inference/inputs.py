"""From whatever `predict` is given to its frames."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from feddet.data.pixel_range import PixelRange
from feddet.data.sources import Frame, Source, open_source
from feddet.data.tree import IMAGE_SUFFIXES
from feddet.inference.stills import Still, open_folder, open_list
from feddet.inference.truncation import ends_early


def open_input(given: Still | Iterable[Still], pixel_range: PixelRange | None = None) -> Source:
    if not isinstance(given, str | os.PathLike):
        is_batch = isinstance(given, np.ndarray) and given.ndim == 4
        is_one = not is_batch and (hasattr(given, "shape") or not isinstance(given, Iterable))
        return open_list([given] if is_one else list(given), pixel_range)  # type: ignore[list-item,arg-type]
    path = Path(given)
    if path.is_dir():
        return open_folder(path, pixel_range)
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return open_list([path], pixel_range)
    video = open_source(os.fspath(given))
    return video if video.live else _checked_at_its_end(video, os.fspath(given))


def _checked_at_its_end(video: Source, address: str) -> Source:
    problems = []

    def frames() -> Generator[Frame]:
        count = 0
        with closing(video.frames):
            for count, frame in enumerate(video.frames, 1):  # noqa: B007
                yield frame
        is_short = count < (video.length or 0)
        # A URL is fetched again only if there is a doubt.
        where = str(video.path.absolute()) if video.path else address
        if (video.path or is_short) and ends_early(where, count):
            declared = f"of the {video.length} frames that it declares" if is_short else "frames"
            problems.append(f"{video.name} is cut short or damaged: it gave {count} {declared}")

    return replace(video, frames=frames(), problems=problems)
