"""A model's tensors laid end to end, in name order, as one row of numbers."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feddet.tensors.arrays import Array
from feddet.tensors.schema import Shapes, TensorStream

_VALUES_A_BLOCK = 1 << 21


class Layout:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes = dict(sorted(shapes.items()))
        self.places: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.places[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def views(self, row: Array) -> dict[str, Array]:
        return {name: row[self.places[name]].reshape(shape) for name, shape in self.shapes.items()}


def column_blocks(
    folder: Path, rows: Sequence[TensorStream], layout: Layout
) -> Iterator[NDArray[np.float32]]:
    """(rows, width) blocks from left to right, of one size however many rows there are.

    The rows are first written side by side to a scratch file in `folder`, since a coded one can
    only be read from its start.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        for index, row in enumerate(rows):
            for name, array in row:
                if name in layout.places:
                    file.seek(4 * (index * layout.size + layout.places[name].start))
                    file.write(np.ascontiguousarray(array, np.float32).data)
        width = max(1, _VALUES_A_BLOCK // len(rows))
        for start in range(0, layout.size, width):
            block = np.empty((len(rows), min(width, layout.size - start)), np.float32)
            for index, part in enumerate(block):
                file.seek(4 * (index * layout.size + start))
                file.readinto(part.data)
            yield block
