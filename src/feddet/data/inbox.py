"""A folder of unlabelled images and videos, in which files come and go during a run."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from feddet import files
from feddet.boxes import NO_BOXES, Pixels
from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.fitting import fit, fitted_size
from feddet.data.problems import Problems
from feddet.data.sample import Sample, Share
from feddet.data.sources import VIDEO_SUFFIXES, Source, open_source
from feddet.data.tree import Tree
from feddet.errors import FeddetError

log = logging.getLogger(__name__)

_QUICK_LISTING_S = 0.05
_SHARE_SPENT_LISTING = 0.05  # at most, where a folder is huge and rounds are short


def inbox_share(folder: Path, config: Config) -> Share:
    """Its size is an estimate, for which no video is decoded."""
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise FeddetError(f"{folder}: no such folder; give the folder that holds images or videos")
    tree = Tree(folder, Problems())
    tree.problems.raise_fatal(folder)
    size = len(tree.images)
    for name in tree.files(*VIDEO_SUFFIXES):
        with suppress(FeddetError):  # it may still be being recorded
            video = open_source(folder / name)
            size += 1 + ((video.length or 1) - 1) // _stride(video, config)
    if not size:
        raise FeddetError(f"{folder} holds no image or video that can be read: put some there")
    return Share([], [], labels_itself=True, inbox=folder, inbox_size=size)


@dataclass
class _Entry:
    stamp: tuple[int, int]  # a file that is still being written is read again once it changes
    samples: list[Sample]
    pixels: list[Pixels] = field(default_factory=list)


class Inbox:
    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._config = folder, config
        self._entries: dict[Path, _Entry] = {}
        self._images = CachedImages([], config.train.image_size)
        self._list_after = 0.0

    def images(self) -> CachedImages:
        """What the folder holds now. Only new and changed files are decoded."""
        if (started := time.monotonic()) < self._list_after:
            return self._images
        stamps = dict(self._listing())
        if (listing_s := time.monotonic() - started) > _QUICK_LISTING_S:
            self._list_after = started + listing_s / _SHARE_SPENT_LISTING
        kept = {path: e for path, e in self._entries.items() if stamps.get(path) == e.stamp}
        if len(kept) < max(len(stamps), len(self._entries)):
            new = self._decoded({p: stamp for p, stamp in stamps.items() if p not in kept})
            self._entries = dict(sorted((kept | new).items()))
            samples = [sample for entry in self._entries.values() for sample in entry.samples]
            pixels = [each for entry in self._entries.values() for each in entry.pixels]
            self._images = CachedImages(samples, self._config.train.image_size, pixels)
        return self._images

    def _listing(self) -> Iterator[tuple[Path, tuple[int, int]]]:
        tree = Tree(self._folder, Problems())
        for name in [*tree.images, *tree.files(*VIDEO_SUFFIXES)]:
            with suppress(OSError):  # it has just been taken away
                status = (path := self._folder / name).stat()
                yield path, (status.st_size, status.st_mtime_ns)

    def _decoded(self, stamps: dict[Path, tuple[int, int]]) -> dict[Path, _Entry]:
        """Into one nameless file, whose space is freed when the last of them leaves the folder."""
        with tempfile.TemporaryFile(dir=files.cache_directory()) as file:
            entries = {p: _Entry(stamp, self._write(p, file)) for p, stamp in stamps.items()}
            file.flush()
            rest = np.asarray(np.memmap(file, np.uint8, "r") if file.tell() else [])
        for entry in entries.values():
            for sample in entry.samples:
                size = fitted_size(sample.width, sample.height, self._config.train.image_size)
                own, rest = np.split(rest, [3 * size[0] * size[1]])
                entry.pixels.append(own.reshape(*size[::-1], 3))
        return entries

    def _write(self, path: Path, file: BinaryIO) -> list[Sample]:
        try:
            source = open_source(path)
        except FeddetError as error:
            log.warning("left out until it changes: %s", error)
            return []
        samples, stride = [], _stride(source, self._config)
        with closing(source.frames):
            for frame in source.frames:
                if frame.index % stride == 0:
                    file.write(fit(frame.pixels, self._config.train.image_size).tobytes())
                    height, width = frame.pixels.shape[:2]
                    index = frame.index if source.fps else None
                    samples.append(Sample(path, width, height, NO_BOXES, index))
        return samples


def _stride(source: Source, config: Config) -> int:
    return max(1, round((source.fps or 0) / config.self_labelling.frames_per_second))
