"""Brings boxes into the pixels of the upright image, and reports each repair."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from posixpath import dirname

from feddet.data import limits
from feddet.data.dataset import DONT_CARE, FRACTIONS, Box, Entry
from feddet.data.grouping import grouped
from feddet.data.images import Header
from feddet.data.problems import MalformedError, Problems

_ROUNDING_PX = 1.0  # Tools differ by this much on where a frame ends.


def are_fractions(boxes: Iterable[Box]) -> bool:
    """Whether boxes that should be in pixels are all within 0 to 1, and not all whole numbers."""
    whole = True
    for _, left, top, right, bottom, *_ in boxes:
        if not max(map(abs, (left, top, right - left, bottom - top))) <= 1.05:
            return False
        whole = whole and not any(value % 1 for value in (left, top, right, bottom))
    return not whole


def mark_fractions(entries: list[Entry]) -> list[Entry]:
    """Gives the size FRACTIONS to the entries whose corners turn out not to be in pixels.

    This is decided once for each file that labels many images, or each folder of other files.
    """
    counts = Counter(entry.source for entry in entries)

    def scope(entry: Entry) -> str:
        return entry.source if counts[entry.source] > 1 else dirname(entry.source)

    scopes = grouped((entry for entry in entries if entry.size != FRACTIONS), scope)
    found = {key for key, its in scopes.items() if are_fractions(b for e in its for b in e.boxes)}
    return [replace(e, size=FRACTIONS) if found and scope(e) in found else e for e in entries]


def repaired_boxes(entry: Entry, header: Header | None, problems: Problems) -> list[Box]:
    """The boxes in pixels. With no `header` the image is missing, so only shapes are checked."""
    if len(entry.boxes) > limits.BOXES_PER_IMAGE:
        raise MalformedError(
            f"past the limit of {limits.BOXES_PER_IMAGE:,} boxes on an image; cut it into tiles"
        )
    boxes = _in_pixels(entry, header, problems) if header else entry.boxes
    width, height = header[:2] if header else (math.inf, math.inf)
    in_pixels = header is not None or entry.size != FRACTIONS

    def warn(kind: str) -> None:
        where = name if line else f"{name} on {entry.image}"
        problems.warn(entry.source, kind, where, line)

    kept: dict[tuple[object, ...], Box] = {}
    for name, left, top, right, bottom, line, ignored in boxes:
        if left > right or top > bottom:
            warn("repaired: a box with its corners swapped")
            (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
        if not (left < width and top < height and right >= 0 and bottom >= 0):  # or is NaN
            warn("left out: a box outside its image")
            continue
        if (overhang := max(-left, -top, right - width, bottom - height)) > 0:
            if overhang > _ROUNDING_PX:
                warn("repaired: a box cut at the edge of its image")
            left, top = max(left, 0), max(top, 0)
            right, bottom = min(right, width), min(bottom, height)
        if name.casefold() == DONT_CARE.casefold():
            name, ignored = DONT_CARE, True
        elif in_pixels and (right - left < 1 or bottom - top < 1):
            warn("repaired: a box under one pixel, widened to one")
            left, right = _at_least_a_pixel(left, right, width)
            top, bottom = _at_least_a_pixel(top, bottom, height)
        if (key := (name, left, top, right, bottom, ignored)) in kept:
            warn("left out: a box given twice")
        else:
            kept[key] = Box(name, left, top, right, bottom, line, ignored)
    return list(kept.values())


def _at_least_a_pixel(start: float, end: float, limit: float) -> tuple[float, float]:
    start = min(start, limit - 1)
    return start, max(end, start + 1)


def _in_pixels(entry: Entry, header: Header, problems: Problems) -> list[Box]:
    width, height, orientation = header
    if entry.size in (None, (width, height)) or not entry.boxes:
        return entry.boxes
    assert entry.size
    sizes = f"{entry.image} is {width}×{height}, not {entry.size[0]:g}×{entry.size[1]:g}"
    if entry.size == (height, width) and orientation >= 5:
        # Some tools declare the stored size and draw upright. Their boxes fit only upright.
        if _are_inside(entry.boxes, width, height) and not _are_inside(entry.boxes, height, width):
            return entry.boxes
        problems.warn(entry.source, "repaired: boxes turned with their image's EXIF", sizes)
        return [_turned(box, header) for box in entry.boxes]
    x, y = width / entry.size[0], height / entry.size[1]
    if entry.size != FRACTIONS:
        if not math.isclose(x, y, rel_tol=0.02) or math.isinf(x):
            raise MalformedError(f"{sizes}; correct the size here, or restore the original image")
        problems.warn(entry.source, "repaired: boxes scaled to a resized image", sizes)
    return [
        Box(name, left * x, top * y, right * x, bottom * y, line, ignored)
        for name, left, top, right, bottom, line, ignored in entry.boxes
    ]


def _are_inside(boxes: list[Box], width: int, height: int) -> bool:
    return all(max(box.right - width, box.bottom - height) <= _ROUNDING_PX for box in boxes)


def _turned(box: Box, header: Header) -> Box:
    """EXIF orientations 5 to 8 are a transposition, then a mirror in neither, one or both axes."""
    left, top, right, bottom = box.top, box.left, box.bottom, box.right
    if header.orientation in (6, 7):
        left, right = header.width - right, header.width - left
    if header.orientation in (7, 8):
        top, bottom = header.height - bottom, header.height - top
    return box._replace(left=left, top=top, right=right, bottom=bottom)
