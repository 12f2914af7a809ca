"""The presets `compact` and `minimal`: an update as four byte strings.

A large parameter is cut into blocks of 128 values. Each block keeps the signs of its largest
values, and their mean magnitude, which is the scale with the least squared error. So the error is
always smaller than the change, which is what error feedback needs to stay bounded.

Buffers and small parameters are cut to bfloat16, towards zero, so no variance turns negative.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from feddet.federation.codecs.base import (
    DELTA,
    VARIATE,
    Codec,
    Contents,
    LossyCodec,
    Part,
    StepBits,
)
from feddet.federation.stage import BadUpdate, Trait
from feddet.tensors.schema import Schema, Tensors

BLOCK = 128
PARTS = ("kept", "negative", "scales", "bfloat16")
_SCALES = np.exp2((np.arange(256) - 192) / 4).astype(np.float32)
# The bytes have no repeats to find, and chance matches would only spoil the entropy coding.
_ENTROPY_CODING = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=6, min_match=7, write_content_size=1
)

Bytes = NDArray[np.uint8]


class Compact(LossyCodec):
    traits = {
        **LossyCodec.traits,
        Trait.NONLINEAR: "each client keeps the signs of values of its own choosing",
        Trait.SPARSE: "most values of a coded update are 0",
    }
    step_bits = StepBits(4, 1)
    density = 0.5  # about the share of the large parameters' values that is kept

    def __init__(self, schema: Schema, part: Part = DELTA) -> None:
        """Smaller tensors' values have more effect, so a share goes as 1/√size, up to a half."""
        super().__init__(schema, part)
        self.shapes = dict(sorted(self.shapes.items()))
        self.kept: dict[str, int] = {}  # of each block
        budget = self.density * sum(self.large.values())
        roots = sum(map(math.sqrt, self.large.values()))
        for name, size in sorted(self.large.items(), key=lambda item: (item[1], item[0])):
            share = min(0.5, budget / roots / math.sqrt(size))
            self.kept[name] = max(1, round(share * BLOCK))
            budget, roots = budget - share * size, roots - math.sqrt(size)

    def coded_form(self) -> Contents:
        return dict.fromkeys(PARTS, ("U8", None))

    def for_variates(self) -> Codec:
        """A variate's error enters every step of a round, so none is coded more thinly."""
        return Compact(self.schema, VARIATE)

    def compress(self, tensors: Tensors) -> Tensors:
        large = [_quantize(tensors[n].ravel(), self.kept[n]) for n in self.shapes if n in self.kept]
        masks, signs, scales = (_joined(parts[i] for parts in large) for i in range(3))
        small = _joined(
            tensors[n].ravel().view(np.uint8) for n in self.shapes if n not in self.kept
        )
        # All the low bytes and then all the high ones, which take few values and so compress.
        planes = small.reshape(-1, 4)[:, 2:].T
        parts = _compress(masks), np.packbits(signs), _compress(scales), _compress(planes)
        return dict(zip(PARTS, parts, strict=True))

    def decompress(self, coded: Tensors) -> Iterator[tuple[str, NDArray[Any]]]:
        """One tensor at a time. Raises BadUpdate before the first, or not at all."""
        sizes = {name: math.prod(shape) for name, shape in self.shapes.items()}
        blocks = {name: math.ceil(sizes[name] / BLOCK) for name in self.kept}
        masks = _decompress(coded, "kept", sum(blocks.values()) * BLOCK // 8)
        scales = _SCALES[_decompress(coded, "scales", sum(blocks.values()))]
        small = sum(size for name, size in sizes.items() if name not in blocks)
        low, high = _decompress(coded, "bfloat16", 2 * small).reshape(2, -1).astype(np.uint32)
        floats = (high << 24 | low << 16).view(np.float32)
        if len(coded["negative"]) != math.ceil(int(np.bitwise_count(masks).sum()) / 8):
            raise BadUpdate("malformed", "negative must have one bit for each kept value")
        signs = 1 - 2 * np.unpackbits(coded["negative"]).view(np.int8)

        for name, shape in self.shapes.items():
            if count := blocks.get(name):
                mask, masks = np.split(masks, [count * BLOCK // 8])
                places = np.flatnonzero(np.unpackbits(mask).view(bool))
                values = np.zeros(count * BLOCK, np.float32)
                values[places] = scales[places // BLOCK] * signs[: len(places)]
                scales, signs = scales[count:], signs[len(places) :]
            else:
                values, floats = np.split(floats, [sizes[name]])
            yield name, values[: sizes[name]].reshape(shape)


class Minimal(Compact):
    step_bits = StepBits(3, 1)
    density = 0.06
    steps_kept = 48  # beyond that many, the whole weights are no larger


def _quantize(values: NDArray[np.float32], kept: int) -> tuple[Bytes, Bytes, Bytes]:
    """The values that are kept, as bits; a 1 for each that is negative; each scale's index."""
    blocks = np.pad(values, (0, -len(values) % BLOCK)).reshape(-1, BLOCK)
    magnitudes = np.abs(blocks)
    least = np.sort(magnitudes, axis=1)[:, -kept]
    # Where a few values dwarf the rest, the rest would drag the scale down to nothing.
    least = np.maximum(least, np.maximum(magnitudes.max(axis=1) / 8, _SCALES[0]))
    mask = magnitudes >= least[:, None]
    means = np.einsum("ij,ij->i", magnitudes, mask) / np.maximum(np.count_nonzero(mask, axis=1), 1)
    scales = np.searchsorted(_SCALES[:-1] * np.float32(2**0.125), means)
    negative = np.signbit(blocks).ravel()[np.flatnonzero(mask)]
    return np.packbits(mask), negative.view(np.uint8), scales.astype(np.uint8)


def _joined(parts: Iterable[Bytes]) -> Bytes:
    return np.concatenate([np.zeros(0, np.uint8), *parts])


def _compress(content: Bytes) -> Bytes:
    compressor = zstandard.ZstdCompressor(compression_params=_ENTROPY_CODING)
    return np.frombuffer(compressor.compress(content.tobytes()), np.uint8)


def _decompress(coded: Tensors, name: str, size: int) -> Bytes:
    """Never more than `size` bytes, whatever the frame claims."""
    try:
        with zstandard.ZstdDecompressor().stream_reader(coded[name].tobytes()) as reader:
            content = reader.read(size + 1)
    except zstandard.ZstdError as error:
        raise BadUpdate("malformed", f"{name} is not zstandard: {error}") from error
    if len(content) != size:
        raise BadUpdate(
            "malformed", f"{name} does not unpack to the {size} bytes that this model has"
        )
    return np.frombuffer(content, np.uint8)
