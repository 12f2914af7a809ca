"""The TIFFs that Pillow cannot read, or of which it would read only a part without saying so."""

import logging
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_PAGES = 100  # to count, in a file that has more
_ADVICE = "feddet takes one grey or RGB picture from a file"

# tifffile logs damaged metadata without naming the file, and raises if the pixels are affected.
logging.getLogger("tifffile").disabled = True


class Tiff:
    def __init__(self, file: BinaryIO) -> None:
        listed = (each.aspage() for each in islice(TiffFile(file).pages, _MOST_PAGES))
        pages = [page for page in listed if not page.is_mask]
        self._page = page = pages[0]
        self.size = int(page.imagewidth), int(page.imagelength)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        # Smaller pages are thumbnails, or the levels of a pyramid.
        count = sum(other.imagewidth >= page.imagewidth for other in pages) * page.imagedepth
        if count > 1:
            more = " or more" if len(pages) == _MOST_PAGES else ""
            raise ValueError(f"it has {count}{more} bands or pages, and {_ADVICE}")
        self._has_alpha = any(extra in _ALPHA for extra in page.extrasamples[-1:])
        bands = page.samplesperpixel - self._has_alpha
        is_grey = page.photometric in _GREY
        # GDAL calls three deep bands grey unless it is told that they are RGB.
        if is_grey and bands not in (1, 3):
            raise ValueError(f"it has {bands} bands with none marked as red, and {_ADVICE}")
        self._channels = bands if is_grey else 3
        is_plain = is_grey or page.photometric == PHOTOMETRIC.RGB
        self.is_deep = is_plain and (page.bitspersample > 8 or page.sampleformat == 2)
        self.suits_pillow = not (self.is_deep or (is_plain and bands > (1 if is_grey else 3)))

    def read(self) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """Its (height, width, 1 or 3) values, and where they are transparent."""
        page = self._page
        planes = page.asarray(squeeze=False, maxworkers=1)  # (planes, 1, height, width, samples)
        values = np.concatenate(planes[:, 0], axis=2)
        if values.dtype.kind == "c":
            raise ValueError("its values are complex numbers")
        transparent = values[..., -1] == 0 if self._has_alpha else None
        values = values[..., : self._channels]
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        if self.is_deep and "GDAL_NODATA" in page.tags:
            values = np.where(values == page.nodata, np.nan, values)
        return values, transparent
