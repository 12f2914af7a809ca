"""Random numbers that nobody can predict: AES in counter mode, and never the run's seed."""

import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_WORDS_A_BLOCK = 1 << 16  # few enough to stay in the cache
_ZEROS = memoryview(bytes(4 * _WORDS_A_BLOCK))


def add_mask(row: Words, key: bytes, sign: int, nonce: int = 0) -> None:
    """Add or subtract, modulo 2³², the words that `key` and `nonce` expand to."""
    operation = np.add if sign > 0 else np.subtract
    for part, words in _beside_stream(row, key, nonce):
        operation(part, words, out=part)


def uniform(count: int) -> NDArray[np.float64]:
    """In (0, 1), and symmetric about a half."""
    words = np.zeros(2 * count, np.uint32)
    add_mask(words, secrets.token_bytes(32), +1)
    return ((words.view(np.uint64) >> 12) + 0.5) / 2**52


def add_gaussian(array: NDArray[Any], deviation: float) -> None:
    """In place. The sum is taken in float64, so that rounding hides the sampler's gaps."""
    from scipy.special import ndtri  # which the aggregator neither needs nor has

    row = array.reshape(-1, copy=False)
    for start in range(0, row.size, _WORDS_A_BLOCK):
        part = row[start : start + _WORDS_A_BLOCK]
        part[:] = part + deviation * ndtri(uniform(part.size))


def _beside_stream(row: Words, key: bytes, nonce: int) -> Iterator[tuple[Words, Words]]:
    stream = Cipher(algorithms.AES(key), modes.CTR(nonce.to_bytes(8) + bytes(8))).encryptor()
    words = np.empty(min(row.size, _WORDS_A_BLOCK) + 4, "<u4")  # the library wants a spare block
    for start in range(0, row.size, _WORDS_A_BLOCK):
        part = row[start : start + _WORDS_A_BLOCK]
        stream.update_into(_ZEROS[: part.nbytes], words.view(np.uint8).data)
        yield part, words[: part.size]
