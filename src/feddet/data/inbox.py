"""A folder of unlabelled images and videos, in which files come and go during a run."""

import logging
import mmap
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from feddet import files
from feddet.boxes import NO_BOXES, Pixels
from feddet.config.model import Config
from feddet.data.cache import CachedImages, unpacked, writing_to_cache
from feddet.data.fitting import fit
from feddet.data.images import is_deep, load_image
from feddet.data.pixel_range import PixelRange
from feddet.data.sample import Sample, Share
from feddet.data.site_range import SiteRange
from feddet.data.sources import VIDEO_SUFFIXES, Source, open_source
from feddet.data.survey import IMAGES_TO_CHECK, measure_extents, range_warning, require_measurable
from feddet.data.tree import Tree
from feddet.errors import FeddetError

log = logging.getLogger(__name__)

_QUICK_LISTING_S = 0.05
_SHARE_SPENT_LISTING = 0.05  # at most, where a folder is huge and rounds are short


def inbox_share(folder: Path, config: Config) -> Share:
    """The share of a client with this folder. Its size is estimated without decoding video."""
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise FeddetError(f"{folder}: no such folder; give the folder that holds images or videos")
    tree = Tree(folder)
    tree.problems.raise_fatal(folder)
    require_measurable((folder / name for name in tree.images), config)
    size = len(tree.images)
    for name in tree.files(*VIDEO_SUFFIXES):
        with suppress(FeddetError):  # it may still be being recorded
            video = open_source(folder / name)
            size += 1 + ((video.length or 1) - 1) // _stride(video, config)
    return Share([], [], labels_itself=True, inbox=folder, inbox_size=max(1, size))


Stamp = tuple[int, int]  # a file's size, and when it was changed


@dataclass(eq=False)
class _StoredFile:
    stamp: Stamp
    samples: list[Sample]
    span: slice  # of the store


class Inbox:
    """Keeps the resized images one after another in the store, a memory-mapped temporary file."""

    def __init__(self, folder: Path, config: Config, site_range: SiteRange) -> None:
        self._folder, self._config, self._site_range = folder, config, site_range
        self._pixel_range: PixelRange | None = None
        self._store = _new_store()
        self._entries: dict[Path, _StoredFile] = {}
        self._listed: dict[Path, Stamp] = {}
        self._images = CachedImages([], config.train.image_size)
        self._list_after = 0.0

    def images(self) -> CachedImages:
        """What the folder holds now. A changed file is read again only once it stops changing."""
        if (started := time.monotonic()) < self._list_after:
            return self._images
        before, self._listed = self._listed, dict(self._listing())
        if (listing_s := time.monotonic() - started) > _QUICK_LISTING_S:
            self._list_after = started + listing_s / _SHARE_SPENT_LISTING
        self._update_range(
            [path for path, stamp in self._listed.items() if before.get(path) != stamp]
        )
        with writing_to_cache():
            self._refresh(before)
        return self._images

    def _update_range(self, changed: list[Path]) -> None:
        if not (extents := measure_extents(changed, IMAGES_TO_CHECK)):
            return
        pixel_range = self._site_range.of(self._listed)
        if pixel_range and pixel_range != self._pixel_range:
            self._pixel_range = pixel_range
            self._entries = {path: e for path, e in self._entries.items() if not is_deep(path)}
            if note := range_warning(pixel_range, extents):
                log.warning("%s: %s", self._folder, note)

    def _refresh(self, before: dict[Path, Stamp]) -> None:
        entries = {}
        for path, stamp in sorted(self._listed.items()):
            known = self._entries.get(path)
            if known and (known.stamp == stamp or (known.samples and before.get(path) != stamp)):
                entries[path] = known
            else:
                start, samples = self._store.tell(), self._write(path)
                entries[path] = _StoredFile(stamp, samples, slice(start, self._store.tell()))
        if entries != self._entries:
            self._entries = entries
            self._compact()
            self._images = self._as_images()

    def _listing(self) -> Iterator[tuple[Path, Stamp]]:
        tree = Tree(self._folder)
        for name in [*tree.images, *tree.files(*VIDEO_SUFFIXES)]:
            with suppress(OSError):  # it has just been taken away
                status = (path := self._folder / name).stat()
                yield path, (status.st_size, status.st_mtime_ns)

    def _mapped(self) -> Pixels:
        self._store.flush()
        if not (size := self._store.tell()):
            return np.zeros(0, np.uint8)
        mapped = mmap.mmap(self._store.fileno(), size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, np.uint8)

    def _compact(self) -> None:
        """Rewrites the store once over half of it belongs to files that have gone."""
        in_use = sum(entry.span.stop - entry.span.start for entry in self._entries.values())
        if 2 * in_use >= self._store.tell():
            return
        with self._store:
            old = self._mapped()
        self._store = _new_store()
        for entry in self._entries.values():
            start = self._store.tell()
            entry.span = slice(start, start + self._store.write(old[entry.span].data))

    def _as_images(self) -> CachedImages:
        store, side, samples, pixels = self._mapped(), self._config.train.image_size, [], []
        for entry in self._entries.values():
            samples += entry.samples
            pixels += unpacked(store[entry.span], entry.samples, side)
        return CachedImages(samples, side, pixels)

    def _write(self, path: Path) -> list[Sample]:
        samples = []
        try:
            for index, pixels in self._frames(path):
                self._store.write(fit(pixels, self._config.train.image_size).tobytes())
                samples.append(Sample(path, pixels.shape[1], pixels.shape[0], NO_BOXES, index))
        except FeddetError as error:
            log.warning("left out until it changes: %s", error)
        return samples

    def _frames(self, path: Path) -> Iterator[tuple[int | None, Pixels]]:
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            yield None, load_image(path, self._pixel_range)
            return
        video = open_source(path)
        stride = _stride(video, self._config)
        with closing(video.frames):
            yield from ((f.index, f.pixels) for f in video.frames if f.index % stride == 0)


def _new_store() -> IO[bytes]:
    with writing_to_cache():
        return tempfile.TemporaryFile(dir=files.cache_directory())


def _stride(source: Source, config: Config) -> int:
    return max(1, round((source.fps or 0) / config.self_labelling.frames_per_second))
