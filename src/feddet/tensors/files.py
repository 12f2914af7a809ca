"""Safetensors files, read one tensor at a time so that memory holds one tensor and not a file."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from feddet import files
from feddet.errors import FeddetError
from feddet.tensors.schema import Tensors, TensorStream


@dataclass(frozen=True)
class TensorFile:
    """The (name, array) pairs of a file. It is open only while it is being iterated."""

    path: Path
    prefix: str = ""  # only the names that start with this, which is taken off
    only: Container[str] | None = None  # and, without it, are among these

    def __iter__(self) -> Iterator[tuple[str, NDArray[Any]]]:
        # pread, since mapped pages would count as the process's memory.
        try:
            with safe_open(self.path, "np", backend="pread") as file:
                for name in file.offset_keys():
                    short = name.removeprefix(self.prefix)
                    if name.startswith(self.prefix) and (self.only is None or short in self.only):
                        yield short, file.get_tensor(name)
        except SafetensorError as error:
            raise FeddetError(f"{self.path} is damaged: {error}") from error

    def contents(self, max_header_bytes: int) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Each tensor's type and shape, for a file that is not trusted. Raises ValueError."""
        with self.path.open("rb") as raw:
            if int.from_bytes(raw.read(8), "little") > max_header_bytes:
                raise ValueError("the safetensors header is too long for this model")
        try:
            with safe_open(self.path, "np", backend="pread") as file:
                slices = {name: file.get_slice(name) for name in file.offset_keys()}
                return {n: (s.get_dtype(), tuple(s.get_shape())) for n, s in slices.items()}
        except SafetensorError as error:
            raise ValueError(f"not a safetensors file: {error!s:.200}") from error


def select(tensors: TensorStream, prefix: str, only: Container[str] | None = None) -> TensorStream:
    """Those of a whole file or mapping, as TensorFile picks them. The rest are never read."""
    if isinstance(tensors, TensorFile):
        return TensorFile(tensors.path, prefix, only)
    pairs = without_prefix(prefix, dict(tensors)).items()
    return [pair for pair in pairs if only is None or pair[0] in only]


def with_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: array for name, array in tensors.items()}


def without_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): a for name, a in tensors.items() if name.startswith(prefix)}


def joined(parts: Mapping[str, Tensors], prefixes: Mapping[str, str]) -> Tensors:
    """Several parts' tensors for one file, each part's under its own prefix."""
    return {prefixes[part] + name: a for part, own in parts.items() for name, a in own.items()}


def split(tensors: Tensors, prefixes: Mapping[str, str]) -> dict[str, Tensors]:
    return {part: without_prefix(prefix, tensors) for part, prefix in prefixes.items()}


def to_bytes(tensors: Tensors) -> bytes:
    return safetensors.numpy.save(_dense(tensors))


def save(path: Path, tensors: Tensors) -> None:
    """Durable and atomic. Equal tensors give equal bytes."""
    with files.replacing(path) as scratch:
        try:
            safetensors.numpy.save_file(_dense(tensors), scratch)
        except SafetensorError as error:  # how it reports a full disk
            raise FeddetError(
                f"cannot write {path}: {error}. Put that right, and start again"
            ) from error


def _dense(tensors: Tensors) -> dict[str, NDArray[Any]]:
    # safetensors copies raw memory, and would scramble a channels-last array without a word.
    return {name: np.asarray(array, order="C") for name, array in tensors.items()}
