"""Images decoded once, at training size, into a file that is memory-mapped."""

import hashlib
import math
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from feddet import files
from feddet.boxes import Floats, Pixels
from feddet.data.fitting import fit, fitted_size
from feddet.data.images import load_image
from feddet.data.sample import Sample
from feddet.errors import FeddetError

_FORMAT = 2
_UNUSED_FOR_S = 14 * 24 * 3600
_DECODED_AT_ONCE = 64
_PROBE_BYTES = 1 << 16


@contextmanager
def writing_to_cache(needed_bytes: int = 0) -> Iterator[None]:
    """Names the cache folder in a failure to write there, since few users know that it exists."""
    try:
        yield
    except OSError as error:
        try:
            folder: object = files.cache_directory()
        except OSError as unmade:
            folder = unmade.filename
        needs = f" {math.ceil(needed_bytes / 1e6):,} MB of decoded images" if needed_bytes else ""
        raise FeddetError(
            f"cannot write{needs} to the cache folder {folder}: {error.strerror or error}. Make "
            "room there, or set FEDDET_CACHE to another folder"
        ) from error


def require_cache() -> None:
    """Raises if the cache is unwritable, before a library fails there with no word of why."""
    with writing_to_cache(), tempfile.TemporaryFile(dir=files.cache_directory()) as probe:
        probe.write(bytes(_PROBE_BYTES))


class CachedImages:
    """Samples with their resized pixels, which one file holds as RGB bytes, image after image."""

    def __init__(
        self, samples: Sequence[Sample], image_size: int, pixels: Sequence[Pixels] = ()
    ) -> None:
        """Give `pixels` if the images are already resized, and then no file is read or written."""
        self.samples = samples
        self.with_objects = np.flatnonzero([len(sample.annotations.labels) for sample in samples])
        self.image_size = image_size
        self.pixels = pixels or (self._map() if samples else [])

    def _map(self) -> list[Pixels]:
        sizes = (fitted_size(s.width, s.height, self.image_size) for s in self.samples)
        name, length = self._name(), 3 * sum(map(math.prod, sizes))
        with writing_to_cache(length):
            path = files.cache_directory() / "images" / name
            if not path.exists() or path.stat().st_size != length:
                self._decode_into(path)
            path.touch()
        return unpacked(np.asarray(np.memmap(path, np.uint8, "r")), self.samples, self.image_size)

    def relabelled(self, samples: Sequence[Sample]) -> "CachedImages":
        """The same images with other annotations."""
        return CachedImages(samples, self.image_size, self.pixels)

    def subset(self, indices: Sequence[int]) -> "CachedImages":
        samples, pixels = [self.samples[i] for i in indices], [self.pixels[i] for i in indices]
        return CachedImages(samples, self.image_size, pixels)

    def __len__(self) -> int:
        return len(self.samples)

    def boxes_xyxy(self, index: int) -> Floats:
        """The (n, 4) boxes of one sample, in the pixels of its resized image."""
        sample = self.samples[index]
        height, width = self.pixels[index].shape[:2]
        scale: Floats = np.array([width / sample.width, height / sample.height] * 2)
        return sample.annotations.boxes_xyxy * scale

    def _name(self) -> str:
        digest = hashlib.sha256(repr((_FORMAT, self.image_size)).encode())
        for sample in self.samples:
            status = sample.image.stat()
            identity = (str(sample.image.absolute()), status.st_size, status.st_mtime_ns)
            digest.update(repr((identity, sample.pixel_range)).encode(errors="surrogateescape"))
        return digest.hexdigest()

    def _decode_into(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        _remove_unused(path.parent)
        with (
            files.replacing(path) as scratch,
            scratch.open("wb") as file,
            ThreadPoolExecutor(os.cpu_count()) as decoders,
        ):
            for start in range(0, len(self), _DECODED_AT_ONCE):
                group = self.samples[start : start + _DECODED_AT_ONCE]
                file.writelines(decoders.map(self._decode, group))

    def _decode(self, sample: Sample) -> bytes:
        pixels = load_image(sample.image, sample.pixel_range)
        if pixels.shape[:2] != (sample.height, sample.width):
            raise FeddetError(
                f"{sample.image} is {pixels.shape[1]}×{pixels.shape[0]}, but its labels are for "
                f"{sample.width}×{sample.height}: correct the labels, or remove the image"
            )
        return fit(pixels, self.image_size).tobytes()


def unpacked(packed: Pixels, samples: Sequence[Sample], image_size: int) -> list[Pixels]:
    """A view of each sample's fitted image, from flat bytes that hold them one after another."""
    images, end = [], 0
    for sample in samples:
        width, height = fitted_size(sample.width, sample.height, image_size)
        start, end = end, end + 3 * width * height
        images.append(packed[start:end].reshape(height, width, 3))
    return images


def _remove_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process renamed or removed it.
            if time.time() - entry.stat().st_mtime > _UNUSED_FOR_S:
                entry.unlink()
