"""A randomized Hadamard rotation (Suresh et al., 2017), and rows of few-bit integers.

A gradient has heavy tails, which waste an even grid. Rotated, each value is a sum of 64 from all
over the model, and so about normal, with one deviation for all.
"""

import hashlib
from functools import reduce

import numpy as np

from feddet.privacy.randomness import Words
from feddet.tensors.arrays import (
    HOST,
    Array,
    Constant,
    Spread,
    beside,
    cast,
    column_slices,
    empty_beside,
    in_turn,
    library_of,
    on_host,
)

ORDER = 64
GAIN = 8  # √ORDER: by how much each direction of the rotation lengthens a row
_ROTATIONS = 1024  # after which they repeat
_HADAMARD = Constant(reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6))


class Rotation:
    """On small whole numbers it is exact, and so gives the same bytes on any machine."""

    def __init__(self, values: int) -> None:
        self.size = -(-values // ORDER) * ORDER  # of a row, which ends in zeros
        # Not NumPy's generator, whose stream may differ between a site's release and another's.
        stream = hashlib.shake_128().digest((self.size + _ROTATIONS) // 8)
        self._signs = Constant(1 - 2 * np.unpackbits(np.frombuffer(stream, np.uint8)).view(np.int8))

    def forward(self, row: Array, spread: Spread = in_turn, number: int = 0) -> Array:
        """Each `number` gives other signs."""
        return self._mixed(row, spread, number, is_forward=True)

    def back(self, row: Array, spread: Spread = in_turn, number: int = 0) -> Array:
        return self._mixed(row, spread, number, is_forward=False)

    def _mixed(self, row: Array, spread: Spread, number: int, *, is_forward: bool) -> Array:
        hadamard, library = _HADAMARD.beside(row), library_of(row)
        signs = self._signs.beside(row)[number % _ROTATIONS :][: self.size]
        signs = signs.reshape(ORDER, self.size // ORDER)
        matrix, mixed = row.reshape(signs.shape), empty_beside(row, *signs.shape)

        def mix(columns: slice) -> None:
            part, own, out = matrix[:, columns], signs[:, columns], mixed[:, columns]
            library.matmul(hadamard, part * own if is_forward else part, out=out)
            if not is_forward:
                out *= own

        spread(mix, column_slices(signs.shape[1], ORDER))
        return mixed.reshape(-1)


def word_count(values: int, bits: int) -> int:
    return -(-values // (32 // bits))


def base_of(bits: int) -> int:
    """The levels of a value. They use up the whole word: six of 5 bits have 40 each, and not 32."""
    return int(2 ** (32 / (32 // bits)))


def packed(integers: Array, bits: int) -> Words:
    """Word w is Σₖ integers[k · words + w] · baseᵏ, modulo 2³².

    So the sum of such rows is the row of the sums, and a term may be of any size. A sum has to lie
    in the `base` values from −(base // 2). One that does not wraps around, and spoils its word.
    """
    words = empty_beside(integers, word_count(len(integers), bits), dtype="int32")
    words[:] = 0
    for place, start in enumerate(range(0, len(integers), len(words) or 1)):
        digits = cast(integers[start : start + len(words)], "int32")
        words[: len(digits)] += digits * _signed(base_of(bits) ** place)
    return on_host(words).view(np.uint32)


def unpacked(
    words: Words, bits: int, values: int, where: Array = HOST, spread: Spread = in_turn
) -> Array:
    """As float32, on the device of `where`."""
    base = base_of(bits)
    half, units = base // 2, [base**place for place in range(32 // bits)]
    # A negative digit has borrowed from the next just what this bias gives back.
    biased = words + np.uint32(half * sum(units))
    if library_of(where) is not np:  # torch cannot divide its uint32
        biased = beside(where, biased.astype(np.int64))
    digits = empty_beside(where, len(units), len(words))

    def unpack(place: int) -> None:
        quotient, row = biased // units[place], digits[place]
        row[:] = quotient - quotient // base * base  # several times faster than %
        row -= half

    spread(unpack, range(len(units)))
    return digits.reshape(-1)[:values]


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)
