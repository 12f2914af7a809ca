"""Tells YOLO rows that hold a box and keypoints from those that hold a polygon.

Both are a list of fractions, and only `kpt_shape` in a data.yaml says which. That the later points
lie in the box of the first four numbers is not enough, since most small polygons pass that test.
"""

import math
from collections.abc import Sequence

from feddet.data.formats.shapes import around, centred

Row = Sequence[float]  # without its class
Point = tuple[float, float]

_MARGIN = 1.2  # by which a box is enlarged before its points are counted
_ROWS_TO_BE_SURE = 20  # One polygon in about twenty has the geometry of a box with keypoints.


def guess_keypoints(rows: list[Row]) -> tuple[bool, bool]:
    """Whether the rows hold keypoints, and whether that is beyond reasonable doubt."""
    unsure = False
    for values in (3, 2):  # numbers for each point: x, y, and perhaps its visibility
        if not rows or any((len(row) - 4) % values for row in rows):
            continue
        # Visibility is 0, 1 or 2, and no polygon has a coordinate of 2.
        if values == 3 and {2} <= {flag for row in rows for flag in row[6::3]} <= {0, 1, 2}:
            return True, True
        # People do put keypoints outside their box, so the rows vote.
        pairs = ((row, _points(row, values)) for row in rows)
        votes = [_is_no_outline(*pair) for pair in pairs if _fits(*pair)]
        if 2 * sum(votes) > len(rows):
            # A polygon has an even count of numbers.
            return True, len(rows) >= _ROWS_TO_BE_SURE or any(len(row) % 2 for row in rows)
        is_regular = len(set(map(len, rows))) == 1 and not all(map(_is_parallelogram, rows))
        unsure |= is_regular and 2 * len(votes) > len(rows)
    return False, not unsure


def _points(row: Row, values: int) -> list[Point]:
    """The keypoints, without those that are not visible, which are written as 0, 0."""
    points = zip(row[4::values], row[5::values], strict=True)
    return [point for point in points if max(point) > 0]


def _fits(row: Row, points: list[Point]) -> bool:
    """Whether the first four numbers are a box in the image that holds most of the points."""
    x, y, width, height = row[:4]
    left, top, right, bottom = centred(x, y, width * _MARGIN, height * _MARGIN)
    inside = sum(left <= across <= right and top <= down <= bottom for across, down in points)
    in_image = all(-0.05 <= edge <= 1.05 for edge in centred(x, y, width, height))
    return min(width, height) > 0 and in_image and inside >= 0.75 * len(points)


def _is_no_outline(row: Row, points: list[Point]) -> bool:
    """Whether the box's centre and size would make absurd first vertices of a polygon."""
    if len(row) % 2 or not points:
        return True
    x, y, width, height = row[:4]
    left, top, right, bottom = around(*zip(*points, strict=True))
    if abs(2 * x - left - right) < (right - left) / 2 and (
        abs(2 * y - top - bottom) < (bottom - top) / 2
    ):
        return True  # The first would be in the middle of the others.
    others = [(x, y), *points]
    left, top, right, bottom = around(*zip(*others, strict=True))
    gap = min(math.dist((width, height), point) for point in others)
    return gap > 1.5 * math.hypot(right - left, bottom - top)  # The second would be far from all.


def _is_parallelogram(row: Row) -> bool:
    """An oriented box is a parallelogram in fractions, whatever the image's proportions."""
    return len(row) == 8 and all(
        abs(row[axis] + row[axis + 4] - row[axis + 2] - row[axis + 6]) < 0.01 for axis in (0, 1)
    )
