"""The file that a client pushes, and the checks that it passes before it is acknowledged.

It holds a float32 delta under the name of each trained tensor and, under SCAFFOLD, the client's
new control variate under `variate/` and the name of each parameter. Or it holds both coded, or
under secure aggregation one masked row.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from feddet.tensors.codec import PARTS, Undecodable
from feddet.tensors.coding import CODED_DELTA, CODED_VARIATE, VARIATE_PREFIX, Coding
from feddet.tensors.schema import (
    Kind,
    Schema,
    Shapes,
    Tensors,
    TensorStream,
    float32_bytes,
    square_norm,
)

MASKED = "masked"
_HEADER_BYTES_PER_TENSOR = 512
# Statistics and unclipped gradients honestly move by far more than weights do.
_LOOSE = 1000


class BadUpdate(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason  # one of a fixed few words, fit for a metric's label
        self.detail = detail


def update_shapes(schema: Schema, *, variates: bool) -> Shapes:
    parameters = schema.shapes(Kind.PARAMETER) if variates else {}
    return {**schema.trained(), **{VARIATE_PREFIX + n: shape for n, shape in parameters.items()}}


def max_file_bytes(shapes: Shapes) -> int:
    return float32_bytes(shapes) + _max_header_bytes(shapes)


class UpdateCheck:
    """Checks updates against one round's global weights."""

    def __init__(
        self,
        schema: Schema,
        weights: Tensors,
        max_norm: float,
        *,
        variates: bool,
        gradient_norm: float | None = None,
        noise_norm: float | None = None,
    ) -> None:
        """With `gradient_norm`, an update holds a gradient that may be that large, if finite.

        With `noise_norm`, it is mostly noise, and may be that large.
        """
        self._kinds = {name: spec.kind for name, spec in schema.root.items()}
        self._shapes = update_shapes(schema, variates=variates)
        self._weights, self._variates = weights, variates
        self._coding = Coding(schema, "exact")
        self.max_bytes = max_file_bytes(self._shapes)
        squares = dict.fromkeys(("parameters", "buffers"), 0.0)
        for name, array in weights.items():
            squares[self._group(name)] += square_norm(array)
        parameters, buffers = (max_norm * max(1, math.sqrt(s)) for s in squares.values())
        signal = min(gradient_norm, _LOOSE * parameters) if gradient_norm else parameters
        self._bounds = {
            "parameters": noise_norm or signal,
            "buffers": _LOOSE * buffers,
            "variates": _LOOSE * parameters,
        }

    def __call__(self, path: Path) -> float:
        """The norm of the parameters' delta. Raises BadUpdate."""
        self._check_layout(path)
        return self.of_values(self._decoded(path))

    def of_values(self, update: TensorStream) -> float:
        squares = dict.fromkeys(self._bounds, 0.0)
        for name, array in update:
            square = square_norm(array)
            if not math.isfinite(square) and not np.isfinite(array).all():
                raise BadUpdate("not_finite", f"{name} holds NaN or infinity")
            if self._kinds.get(name) == Kind.VARIANCE and (self._weights[name] + array < 0).any():
                raise BadUpdate("negative_variance", f"{name} would become negative")
            squares[self._group(name)] += square
        for group, bound in self._bounds.items():
            # Not `>`: the bound itself is infinite once the weights' norm overflows.
            if (norm := math.sqrt(squares[group])) >= bound:
                raise BadUpdate(
                    "too_large",
                    f"the {group} have norm {norm:.3g}, over {bound:.3g}. The usual cause is too "
                    "high a learning rate: start a run with a lower train.lr",
                )
        return math.sqrt(squares["parameters"])

    def _decoded(self, path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
        try:
            yield from self._coding.delta_in(path)
            for name, array in self._coding.variate_in(path) if self._variates else ():
                yield VARIATE_PREFIX + name, array
        except Undecodable as error:
            raise BadUpdate("malformed", str(error)) from error

    def _group(self, name: str) -> str:
        if name.startswith(VARIATE_PREFIX):
            return "variates"
        return "parameters" if self._kinds[name] == Kind.PARAMETER else "buffers"

    def _check_layout(self, path: Path) -> None:
        found = _contents(path, self._shapes)
        prefixes = (CODED_DELTA, CODED_VARIATE) if self._variates else (CODED_DELTA,)
        if found.keys() == {prefix + part for prefix in prefixes for part in PARTS}:
            if any((dtype, len(shape)) != ("U8", 1) for dtype, shape in found.values()):
                raise BadUpdate("wrong_type", "each part of a coded update is a row of bytes")
            return
        if missing := self._shapes.keys() - found.keys():
            raise BadUpdate("wrong_tensors", f"{min(missing)} is missing")
        for name, (dtype, shape) in found.items():
            if name not in self._shapes:
                raise BadUpdate("wrong_tensors", f"the model has no {name!r:.200}")
            if dtype != "F32":
                raise BadUpdate("wrong_type", f"{name} is {dtype}, not F32")
            if shape != self._shapes[name]:
                raise BadUpdate("wrong_shape", f"{name} is {shape!s:.80}, not {self._shapes[name]}")


def check_masked(path: Path, schema: Schema) -> float:
    """Only its size can be checked, and it has no norm to return."""
    shapes = schema.trained()
    if _contents(path, shapes) != {MASKED: ("U32", (float32_bytes(shapes) // 4,))}:
        raise BadUpdate("wrong_tensors", f"this run takes one row of U32, named {MASKED}")
    return 0.0


def _contents(path: Path, shapes: Shapes) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each tensor's type and shape."""
    with path.open("rb") as raw:
        if int.from_bytes(raw.read(8), "little") > _max_header_bytes(shapes):
            raise BadUpdate("malformed", "the safetensors header is too long for this model")
    try:
        with safe_open(path, "np", backend="pread") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            return {n: (s.get_dtype(), tuple(s.get_shape())) for n, s in slices.items()}
    except SafetensorError as error:
        raise BadUpdate("malformed", f"not a safetensors file: {error!s:.200}") from error


def _max_header_bytes(shapes: Shapes) -> int:
    return sum(len(name) + _HEADER_BYTES_PER_TENSOR for name in [*shapes, *PARTS])
