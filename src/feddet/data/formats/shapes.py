"""The upright box around each shape that labelling tools draw. Angles are clockwise on screen."""

import math
from collections.abc import Iterable, Sequence

from feddet.data.dataset import Box

Corners = tuple[float, float, float, float]  # left, top, right, bottom

NO_AREA = "left out: a point or a line, which has no box"


def around(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated(corners: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The box around a rectangle that is turned about `pivot`, or else about its centre."""
    if not degrees % 360:
        return corners
    left, top, right, bottom = corners
    x, y = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = _cos_sin(degrees)
    offsets = [(across - x, down - y) for across in (left, right) for down in (top, bottom)]
    return around(
        [x + dx * cos - dy * sin for dx, dy in offsets],
        [y + dx * sin + dy * cos for dx, dy in offsets],
    )


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Corners:
    cos, sin = _cos_sin(degrees)
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    return centred(x, y, width, 2 * math.hypot(radius_x * sin, radius_y * cos))


def joined(parts: Iterable[tuple[object, Box]]) -> list[Box]:
    """One box for the parts of one class that share a group. A group of None is a whole object."""
    objects: dict[object, Box] = {}
    for index, (group, box) in enumerate(parts):
        key = index if group is None else (group, box.name)
        if (first := objects.setdefault(key, box)) is not box:
            corners = around(first[1:4:2] + box[1:4:2], first[2:5:2] + box[2:5:2])
            objects[key] = Box(box.name, *corners, first.line)
    return list(objects.values())


def _cos_sin(degrees: float) -> tuple[float, float]:
    """Rounded, so that a quarter turn is exact."""
    radians = math.radians(degrees % 360)
    return round(math.cos(radians), 15), round(math.sin(radians), 15)
