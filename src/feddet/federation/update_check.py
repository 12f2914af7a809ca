"""The checks that an uploaded payload passes before it is acknowledged."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from feddet.federation.codecs.base import Codec, Contents
from feddet.federation.stage import BadUpdate
from feddet.tensors.files import TensorFile
from feddet.tensors.schema import Kind, Schema, Tensors, TensorStream, square_norm

_HEADER_BYTES_PER_TENSOR = 512
_BYTES_PER_VALUE = {"F32": 4, "U32": 4}  # and otherwise 1
# Statistics and unclipped gradients honestly move by far more than weights do.
_LOOSE = 1000


class UpdateCheck:
    """Checks payloads against one round's global weights. Each check raises BadUpdate."""

    def __init__(
        self,
        schema: Schema,
        weights: Tensors,
        forms: Sequence[Contents],
        codecs: Sequence[Codec],
        max_norm: float,
        largest_norm: float | None,
    ) -> None:
        """`codecs` open the delta and then any variate. A masked payload has none.

        The parameters are held to `largest_norm`, or else to `max_norm` times the weights' norm.
        """
        self._schema, self._weights, self._forms, self._codecs = schema, weights, forms, codecs
        self._max_header = sum(len(n) + _HEADER_BYTES_PER_TENSOR for form in forms for n in form)
        self.max_bytes = self._max_header + max(
            sum(math.prod(s or ()) * _BYTES_PER_VALUE.get(kind, 1) for kind, s in form.values())
            for form in forms
        )
        squares = dict.fromkeys(("parameters", "buffers"), 0.0)
        for name, array in weights.items():
            squares[self._group(name)] += square_norm(array)
        parameters, buffers = (max_norm * max(1, math.sqrt(s)) for s in squares.values())
        loose = _LOOSE * parameters
        self._bounds = {
            "parameters": loose if largest_norm == math.inf else largest_norm or parameters,
            "buffers": _LOOSE * buffers,
            "variates": loose,
        }

    def __call__(self, payload: TensorFile) -> float:
        """The norm of the parameters' delta, or 0 if it is masked."""
        self._check_form(payload)
        norms = [
            self._check_values(codec.decode(payload), "variates" if index else None)
            for index, codec in enumerate(self._codecs)
        ]
        return norms[0] if norms else 0.0

    def check_sum(self, mean: Tensors) -> None:
        """Not the buffers: rounding may take a variance just under 0, which the step puts right."""
        self._check_values((p for p in mean.items() if self._group(p[0]) == "parameters"), None)

    def _check_values(self, tensors: TensorStream, group: str | None) -> float:
        squares = Counter[str]()
        for name, array in tensors:
            square = square_norm(array)
            if not math.isfinite(square) and not np.isfinite(array).all():
                raise BadUpdate("not_finite", f"{name} holds NaN or infinity")
            is_variance = self._schema.root[name].kind == Kind.VARIANCE
            if is_variance and (self._weights[name] + array < 0).any():
                raise BadUpdate("negative_variance", f"{name} would become negative")
            squares[group or self._group(name)] += square  # type: ignore[assignment]
        for group, total in squares.items():
            # Not `>`: the bound itself is infinite once the weights' norm overflows.
            if (norm := math.sqrt(total)) >= (bound := self._bounds[group]):
                raise BadUpdate(
                    "too_large",
                    f"the {group} have norm {norm:.3g}, over {bound:.3g}. The usual cause is too "
                    "high a learning rate: start a run with a lower train.lr",
                )
        return math.sqrt(squares["parameters"])

    def _group(self, name: str) -> str:
        return "parameters" if self._schema.root[name].kind == Kind.PARAMETER else "buffers"

    def _check_form(self, payload: TensorFile) -> None:
        try:
            found = payload.contents(self._max_header)
        except ValueError as error:
            raise BadUpdate("malformed", str(error)) from error
        form = max(self._forms, key=lambda form: len(form.keys() & found.keys()))
        if missing := form.keys() - found.keys():
            raise BadUpdate("wrong_tensors", f"{min(missing)} is missing")
        for name, (kind, shape) in found.items():
            if name not in form:
                raise BadUpdate("wrong_tensors", f"the model has no {name!r:.200}")
            wanted_kind, wanted_shape = form[name]
            if kind != wanted_kind or (wanted_shape is None and len(shape) != 1):
                row = "a row of " * (wanted_shape is None)
                raise BadUpdate("wrong_type", f"{name} is {kind}, not {row}{wanted_kind}")
            if wanted_shape not in (None, shape):
                raise BadUpdate("wrong_shape", f"{name} is {shape!s:.80}, not {wanted_shape}")
