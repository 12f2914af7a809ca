"""Decodes image files to upright RGB pixels. A "deep" image has more than 8 bits a channel."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from feddet.boxes import Pixels
from feddet.data import limits
from feddet.data.pixel_range import DeepPixels, Extent, PixelRange
from feddet.errors import FeddetError

if TYPE_CHECKING:
    from feddet.data.tiff import Tiff

# Only these of Pillow's decoders are used. EPS, for one, would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000")
_TIFF_PREFIXES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_PREFIX, _PNG_DEPTH_AT = b"\x89PNG", 24
_PPM_PEAK = re.compile(rb"P[2356](?:(?:\s|#.*\n)+(\d+)){3}")
_JPEG2000_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # in the SIZ segment
_HEADER_BYTES = 4096

# Pillow warns of damaged metadata without naming the file, and the pixels are still right.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImageError(FeddetError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.advice = f"cannot read the image ({reason}); replace or remove it"

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.advice}"


class Header(NamedTuple):
    width: int  # once upright
    height: int
    orientation: int  # EXIF's code, from 1 (stored upright) to 8


def read_header(path: Path) -> Header:
    with _opened(path) as (image, _):
        orientation = _orientation(image)
        width, height = image.size if orientation < 5 else image.size[::-1]
        return Header(width, height, orientation)


def is_deep(path: Path) -> bool:
    """Whether the image needs a pixel range to become 8 bits. An unreadable file does not."""
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(_HEADER_BYTES)
        if not start.startswith(_TIFF_PREFIXES):
            return _declares_depth(start)
        with _opened(path) as (image, _):
            return not isinstance(image, Image.Image) and image.is_deep
    except (OSError, UnreadableImageError):
        return False


def load_image(path: Path, pixel_range: PixelRange | None = None) -> Pixels:
    return as_8_bits(read_pixels(path), pixel_range)


def as_8_bits(pixels: Pixels | DeepPixels, pixel_range: PixelRange | None) -> Pixels:
    """Without a `pixel_range`, a deep image gets one that is measured from it alone."""
    if pixels.dtype == np.uint8:
        return np.asarray(pixels, np.uint8)
    deep = np.asarray(pixels, np.float32)
    return (pixel_range or PixelRange.covering([Extent.of(deep)])).to_8_bits(deep)


def read_pixels(path: Path) -> Pixels | DeepPixels:
    with _opened(path) as (image, file):
        if not isinstance(image, Image.Image):
            return _upright(_from_values(*image.read()), _orientation(image))
        position = file.tell()
        file.seek(0)
        if _declares_depth(file.read(_HEADER_BYTES)):
            return _upright(from_array(_decode_deep(image, file)), _orientation(image))
        file.seek(position)
        return from_pillow(image)


def from_pillow(image: Image.Image) -> Pixels | DeepPixels:
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):
        return _upright(from_array(np.asarray(image)), orientation)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return _upright(np.array(image if image.mode == "RGB" else image.convert("RGB")), orientation)


def from_array(values: NDArray[Any]) -> Pixels | DeepPixels:
    """`values` are (height, width), or have a last axis of grey, RGB or RGBA."""
    values = np.atleast_3d(values)
    if values.shape[2] != 4:
        return _from_values(values, None)
    if values.dtype == np.uint8:
        return from_pillow(Image.fromarray(values))
    return _from_values(values[..., :3], values[..., 3] == 0)


def _from_values(
    values: NDArray[Any], transparent: NDArray[np.bool_] | None
) -> Pixels | DeepPixels:
    if values.dtype == np.uint8:
        pixels, white = values.repeat(3 // values.shape[2], axis=2), 255.0
    else:
        with np.errstate(over="ignore"):
            pixels, white = values.astype(np.float32, order="C"), np.inf
    if transparent is not None:
        pixels[transparent] = white
    return pixels


def _declares_depth(start: bytes) -> bool:
    """From the first bytes of a file, since Pillow reports deep colour as plain RGB."""
    if start.startswith(_PNG_PREFIX):
        return start[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"
    if start.startswith(b"P"):
        peak = _PPM_PEAK.match(start)
        return start.startswith(b"Pf") or bool(peak and int(peak[1]) > 255)
    is_jpeg2000 = start.startswith((b"\xff\x4f", b"\0\0\0\x0cjP"))
    depth = is_jpeg2000 and _JPEG2000_DEPTH.search(start)
    return bool(depth and ord(depth[1]) >= 8)  # The header stores the depth minus one.


def _decode_deep(image: Image.Image, file: BinaryIO) -> NDArray[Any]:
    """Pillow would keep only the high byte of deep colour, and rescale some deep grey."""
    import cv2  # OpenCV is slow to import.

    image.verify()  # OpenCV's libpng would print its complaint of a damaged file.
    file.seek(0)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its pixels are damaged or cut short")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


@contextmanager
def _opened(path: Path) -> Iterator[tuple["Image.Image | Tiff", BinaryIO]]:
    try:
        if path.stat().st_size > limits.IMAGE_BYTES:
            raise ValueError(f"larger than the limit of {limits.IMAGE_BYTES // limits.MIB:,} MiB")
        with path.open("rb") as file:
            image = _identify(file)
            width, height = image.size
            if width * height > limits.IMAGE_PIXELS:
                size = f"{width}×{height}"
                raise ValueError(f"{size} is past the limit of {limits.IMAGE_PIXELS:,} pixels")
            yield image, file
    except Exception as error:  # The decoders raise a dozen types on damaged files.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImageError(path, reason) from error


def _identify(file: BinaryIO) -> "Image.Image | Tiff":
    """Stands in for `Image.open`, which Ultralytics patches to install packages on a bad file."""
    prefix = file.read(16)
    file.seek(0)
    if prefix.startswith(_TIFF_PREFIXES):
        from feddet.data.tiff import Tiff  # tifffile is slow to import.

        if not (tiff := Tiff(file)).suits_pillow:
            return tiff
        file.seek(0)
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(prefix) is True:
            return factory(file, "")
    raise ValueError(f"not one of {', '.join(_FORMATS)}" if prefix else "the file is empty")


def _orientation(image: "Image.Image | Tiff") -> int:
    if not isinstance(image, Image.Image):
        code = image.orientation
    elif image.format == "TIFF":  # Pillow turns these itself, in both size and pixels.
        return 1
    else:
        try:
            # PNG's own getexif decodes the whole image.
            code = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        except Exception:  # Viewers show an image with damaged EXIF as it is stored.
            return 1
    return int(code) if code in range(1, 9) else 1


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """EXIF's codes are a transposition from 5 on, then a mirror in neither, one or both axes."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
