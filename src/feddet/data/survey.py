"""Chooses the pixel range for images of more than 8 bits, by measuring a sample of them."""

import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from feddet.config.model import Config
from feddet.data.dataset import Dataset
from feddet.data.images import UnreadableImageError, is_deep, read_pixels
from feddet.data.pixel_range import Extent, PixelRange
from feddet.errors import FeddetError
from feddet.federation.build import declarations
from feddet.federation.stage import Trait
from feddet.runs.directory import RunDirectory

IMAGES_TO_MEASURE = 64
IMAGES_TO_CHECK = 8  # against a range that is given
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")
_MOST_THREADS = 8


def measure_extents(images: Iterable[Path], count: int = IMAGES_TO_MEASURE) -> list[Extent]:
    """The extents of up to `count` deep images, chosen by a hash of their names."""
    candidates = [path for path in images if not path.name.lower().endswith(_NEVER_DEEP)]
    candidates.sort(key=lambda path: zlib.crc32(os.fsencode(path.name)))
    with ThreadPoolExecutor(_MOST_THREADS) as decoders:
        return [*filter(None, decoders.map(_extent, islice(filter(is_deep, candidates), count)))]


def images_of(dataset: Dataset) -> Iterator[Path]:
    return (dataset.root / record.image for record in dataset.records if record.width)


def _extent(path: Path) -> Extent | None:
    try:
        return Extent.of(read_pixels(path))  # type: ignore[arg-type]
    except UnreadableImageError:  # It is reported when the image is used.
        return None


def run_range(config: Config) -> PixelRange | None:
    return PixelRange(*config.data.pixel_range) if config.data.pixel_range else None


def recorded_range(run: Path) -> PixelRange | None:
    return run_range(RunDirectory(run).read_manifest().config)


def require_measurable(images: Iterable[Path], config: Config) -> None:
    """Under differential privacy, a range measured from the images would leak, and is refused."""
    if not declarations(config).allows(Trait.IMAGE_COUNTS) and not config.data.pixel_range:
        for path in filter(is_deep, images):
            raise FeddetError(
                f"{path} has more than 8 bits, and under differential privacy no range may be "
                "measured from the images: set the run's data.pixel_range to the values that are "
                "black and white for that kind of camera, such as [0,4096] for 12 bits"
            )


def range_warning(pixel_range: PixelRange, extents: list[Extent]) -> str | None:
    """What is wrong and what to do, if the range does not suit these images."""
    if pixel_range.suits(extents):
        return None
    own = PixelRange.covering(extents)
    advice = (
        f"their values lie in about {own}. Rescale them, or use another range"
        if own.suits(extents)
        else "their levels differ widely. Give each camera a folder or site of its own"
    )
    return f"under the pixel range {pixel_range}, most deep images are nearly blank; {advice}"


def choose_ranges(
    config: Config, datasets: list[Dataset]
) -> tuple[dict[Path, PixelRange], list[str]]:
    """The range of each data set by its root, and notes. They share one where it suits them all."""
    require_measurable((image for d in datasets for image in images_of(d)), config)
    given = run_range(config)
    measured = {
        d.root: measure_extents(images_of(d), IMAGES_TO_CHECK if given else IMAGES_TO_MEASURE)
        for d in datasets
    }
    if given:
        ranges, notes = dict.fromkeys(measured, given), []
    else:
        ranges = {root: PixelRange.covering(e) for root, e in measured.items() if e}
        if ranges:
            lows, highs = zip(*ranges.values(), strict=True)
            joint = PixelRange(min(lows), max(highs))
            if all(joint.suits(extents) for extents in measured.values()):
                ranges = dict.fromkeys(ranges, joint)
        notes = [
            f"{root}: its deep images become 8 bits by the pixel range {own}, measured from them"
            for root, own in ranges.items()
        ]
    for root, pixel_range in ranges.items():
        if note := range_warning(pixel_range, measured[root]):
            notes.append(f"{root}: {note}")
    return ranges, notes
