"""A randomized Hadamard rotation (Suresh et al., 2017), and rows of few-bit integers.

A gradient has heavy tails, which waste an even grid. Rotated, each value is a sum of 64 from all
over the model, and so about normal, with one deviation for all.
"""

import hashlib
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feddet.privacy.randomness import Words

ORDER = 64
GAIN = 8  # √ORDER: by how much each direction of the rotation lengthens a row
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6)

Row = NDArray[np.float32]


class Rotation:
    """On small whole numbers it is exact, and so gives the same bytes on any machine."""

    def __init__(self, values: int) -> None:
        self.size = -(-values // ORDER) * ORDER  # of a row, which ends in zeros
        # Not NumPy's generator, whose stream may differ between a site's release and another's.
        bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(self.size // 8), np.uint8))
        self._signs = 1 - 2 * bits.view(np.int8)

    def forward(self, row: Row) -> Row:
        return (_HADAMARD @ (row * self._signs).reshape(ORDER, -1)).reshape(-1)

    def back(self, row: Row) -> Row:
        mixed: Row = (_HADAMARD @ row.reshape(ORDER, -1)).reshape(-1)
        return np.multiply(mixed, self._signs, out=mixed)


def word_count(values: int, bits: int) -> int:
    return -(-values // (32 // bits))


def packed(integers: NDArray[Any], bits: int) -> Words:
    """Word w is Σₖ integers[k · words + w] · 2^(k · bits), modulo 2³².

    So the sum of such rows is the row of the sums. A term may be of any size. A sum outside
    [−2^(bits − 1), 2^(bits − 1)) wraps around, and changes one neighbour by as little as 1.
    """
    words = np.zeros(word_count(len(integers), bits), np.int32)
    for place, start in enumerate(range(0, len(integers), len(words) or 1)):
        digits = integers[start : start + len(words)].astype(np.int32)
        words[: len(digits)] += np.left_shift(digits, place * bits, out=digits)
    return words.view(np.uint32)


def unpacked(words: Words, bits: int, values: int) -> Row:
    half, shifts = 1 << bits - 1, range(0, 32 - bits + 1, bits)
    # A negative digit has borrowed from the next just what this bias gives back.
    biased = words + np.uint32(sum(half << shift for shift in shifts))
    digits = np.empty((len(shifts), len(words)), np.float32)
    for row, shift in zip(digits, shifts, strict=True):
        row[:] = ((biased >> shift) & (2 * half - 1)).view(np.int32)
    digits -= half
    return digits.reshape(-1)[:values]
