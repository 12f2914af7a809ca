"""Spreads a step's tensors over the cores. NumPy lets go of the interpreter while it computes."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from feddet.machine import cores
from feddet.tensors.arrays import Item, Result

_VALUES_A_THREAD = 500_000  # With fewer, threads only wait for the interpreter.


class Threads:
    def __init__(self, model_values: int) -> None:
        self._helpers = min(cores() - 1, model_values // _VALUES_A_THREAD)
        self._pool = ThreadPoolExecutor(self._helpers or 1)

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        left, results = enumerate(listed := list(items)), dict[int, Result]()

        def drain() -> None:
            for index, item in left:
                results[index] = work(item)

        helpers = [self._pool.submit(drain) for _ in range(min(self._helpers, len(listed) - 1))]
        drain()
        for helper in helpers:
            helper.result()
        return [results[index] for index in range(len(listed))]
