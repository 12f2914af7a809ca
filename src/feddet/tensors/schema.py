"""The names, shapes and kinds of a model's tensors, fixed at round 0."""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, RootModel

Tensors = Mapping[str, NDArray[Any]]
TensorStream = Iterable[tuple[str, NDArray[Any]]]  # may be read lazily from a file
Shapes = Mapping[str, tuple[int, ...]]


class Kind(StrEnum):
    PARAMETER = "parameter"  # goes through the strategy
    BUFFER = "buffer"  # a float statistic, plainly averaged
    VARIANCE = "variance"  # a buffer that may not be negative
    FIXED = "fixed"  # frozen, or an integer counter: sent once and never averaged


class TensorSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    shape: tuple[int, ...]
    kind: Kind
    backbone: bool = False


class Schema(RootModel[dict[str, TensorSpec]]):
    """Every tensor that is not fixed is float32."""

    def shapes(self, *kinds: Kind) -> Shapes:
        return {name: spec.shape for name, spec in self.root.items() if spec.kind in kinds}

    def trained(self) -> Shapes:
        """The tensors of a checkpoint and of a delta."""
        return self.shapes(Kind.PARAMETER, Kind.BUFFER, Kind.VARIANCE)

    def sizes(self, *kinds: Kind, at_least: int = 0) -> dict[str, int]:
        sizes = {name: math.prod(shape) for name, shape in self.shapes(*kinds).items()}
        return {name: size for name, size in sizes.items() if size >= at_least}

    def moved(self, weights: Tensors, step: TensorStream) -> Tensors:
        """The tensors that `step` names, after it. Both ends of a link get the same bytes."""
        result = {}
        for name, change in step:
            result[name] = array = np.asarray(weights[name] + change)
            if self.root[name].kind == Kind.VARIANCE:
                np.maximum(array, 0, out=array)  # a mean of zeros can round to just under zero
        return result

    def hidden_kernels(self) -> set[str]:
        """The convolutions that feed a normalization, and so have no bias. Not depthwise ones."""
        return {
            name
            for name, shape in self.shapes(Kind.PARAMETER).items()
            if len(shape) == 4 and shape[1] > 1
            if name.removesuffix("weight") + "bias" not in self.root
        }


def float32_bytes(shapes: Shapes) -> int:
    return 4 * sum(math.prod(shape) for shape in shapes.values())


def square_norm(array: NDArray[Any]) -> float:
    """Infinite if it overflows."""
    with np.errstate(all="ignore"):
        return float(np.vdot(array, array))
