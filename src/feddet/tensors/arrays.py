"""For arithmetic that is written once, and runs in NumPy on many cores or in torch on a GPU."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = Any  # NumPy's or torch's: the code uses only what the two share
Item = TypeVar("Item")
Result = TypeVar("Result")

HOST = np.empty(0, np.float32)  # stands for NumPy, where an array is asked for to say where
_VALUES_A_BLOCK = 1 << 19  # few enough to stay in a core's cache


class Spread(Protocol):
    """Does the work for each item, perhaps in several threads. The results are in order."""

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]: ...


def in_turn(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return [work(item) for item in items]


def column_slices(columns: int, rows: int = 1) -> list[slice]:
    """They do not depend on the threads, so neither does a result."""
    width = _VALUES_A_BLOCK // rows
    return [slice(start, start + width) for start in range(0, columns, width)]


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def empty_beside(other: Array, *shape: int, dtype: str = "float32") -> Array:
    library = library_of(other)
    return library.empty(shape, dtype=getattr(library, dtype), device=other.device)


def cast(array: Array, dtype: str) -> Array:
    library = library_of(array)
    return library.asarray(array, dtype=getattr(library, dtype))


def beside(other: Array, array: NDArray[Any]) -> Array:
    """`array` in the library and on the device of `other`. It may share its memory."""
    return library_of(other).asarray(array, device=other.device)


def on_host(array: Array) -> NDArray[Any]:
    """It may share its memory. This waits for a GPU."""
    return np.asarray(array if library_of(array) is np else array.cpu())


class Constant:
    """An array that is copied to each device only once."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._copies = array, dict[object, Array]()

    def beside(self, other: Array) -> Array:
        if (key := (type(other), other.device)) not in self._copies:
            self._copies[key] = beside(other, self._array)
        return self._copies[key]
