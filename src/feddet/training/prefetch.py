"""Makes a site's next batches while its term is being summed, or its GPU is at work."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain
from typing import NamedTuple

from feddet.training.batches import Batch, Batches

AHEAD_OF_A_GPU = 6  # batches, each in a thread of its own


class Step(NamedTuple):
    """The arguments of `Batches.of_step`."""

    round_number: int
    step: int
    steps: int
    size: int
    draw: str


class Prefetcher:
    """A batch is a function of its step, so one that was made in vain changes nothing."""

    def __init__(self, batches: Batches, ahead: int) -> None:
        self._batches, self._ahead = batches, ahead
        self._made: dict[Step, Future[Iterator[Batch]]] = {}

    def of(self, step: Step) -> Iterator[Batch]:
        made = self._made.pop(step, None)
        return made.result() if made else self._batches.of_step(*step)

    def prepare_after(self, step: Step) -> None:
        following = range(step.step + 1, min(step.step + 1 + self._ahead, step.steps))
        self._made = {
            each: self._made.get(each) or _threads().submit(self._begun, each)
            for each in (step._replace(step=number) for number in following)
        }

    def _begun(self, step: Step) -> Iterator[Batch]:
        draws = self._batches.of_step(*step)
        return chain([next(draws)], draws)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(AHEAD_OF_A_GPU)
