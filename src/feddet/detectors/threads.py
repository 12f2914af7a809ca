"""Gives torch as many CPU threads as there are free cores.

Its threads wait for each other many times in a step, and spin while they do. So once two of them
share a core, a step can take tens of times longer than with one thread.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import psutil  # type: ignore[import-untyped]
import torch

from feddet.machine import cores

_WINDOW_S = 0.5  # the system counts idle time in hundredths of a second
# A core is taken if other programs use under 20% of it, and given up once they use over 35%.
_BUSY_TO_TAKE, _BUSY_TO_KEEP = 0.2, 0.35
_CORES_FOR_EACH_SPARE = 8  # One core in so many is left free for other programs' short tasks.
_HOLD_FACTOR, _LONGEST_HOLD_S = 10, 600


class Usage(NamedTuple):
    """Running totals."""

    clock_s: float
    own_s: float  # this process's CPU time
    idle_s: float  # summed over the cores that it may use


def read_usage() -> Usage:
    each = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(each))
    idle_s = sum(t.idle + getattr(t, "iowait", 0) for core, t in enumerate(each) if core in allowed)
    return Usage(time.monotonic(), time.process_time(), idle_s)


class ThreadPolicy:
    """Starts with one thread, takes cores that it has seen idle, and returns to one when short.

    It then waits ten times as long as it was short of cores. So a load that comes and goes, or
    another process with this policy, keeps it short for at most a tenth of the time.
    """

    def __init__(self, read: Callable[[], Usage] = read_usage) -> None:
        self._read, self._last = read, read()
        self._count, self._held_until_s = 1, 0.0

    def count(self, most: int) -> int:
        now = self._read()
        window_s, own_s, idle_s = (new - old for new, old in zip(now, self._last, strict=True))
        if window_s >= _WINDOW_S:
            self._last, free = now, (own_s + idle_s) / window_s
            if self._count > 1 and free < self._count - _BUSY_TO_KEEP:
                # Its CPU time includes some taken from others, so it measures anew with one thread.
                self._count = 1
                hold_s = min(_HOLD_FACTOR * min(window_s, own_s), _LONGEST_HOLD_S)
                self._held_until_s = now.clock_s + hold_s
            elif now.clock_s >= self._held_until_s:
                whole = int(free + _BUSY_TO_TAKE)
                self._count = max(self._count, whole - whole // _CORES_FOR_EACH_SPARE)
        self._count = min(self._count, most)
        return self._count


_policy = ThreadPolicy()
_is_fixed = False
_most: ContextVar[int | None] = ContextVar("most", default=None)


def fix(count: int) -> None:
    """Use this many threads from now on, whatever the load."""
    global _is_fixed
    _is_fixed = True
    torch.set_num_threads(count)


def _is_explicit() -> bool:
    return _is_fixed or any(os.environ.get(f"{library}_NUM_THREADS") for library in ("OMP", "MKL"))


def _ceiling() -> int:
    """Torch's own count, which is that of the physical cores unless the caller has set another."""
    return min(torch.get_num_threads(), cores())


def described() -> str:
    if not _is_explicit() and _ceiling() > 1:
        return f"up to {_ceiling()} threads, as cores are free"
    count = torch.get_num_threads() if _is_explicit() else 1
    return f"{count} thread{'s' * (count > 1)}"


@contextmanager
def following_load() -> Iterator[None]:
    """Let `adapt` set torch's thread count inside the block, and restore the count afterwards."""
    if _is_explicit() or _most.get():
        yield
        return
    before, token = torch.get_num_threads(), _most.set(_ceiling())
    try:
        adapt()
        yield
    finally:
        _most.reset(token)
        _set(before)


def adapt() -> None:
    """Fit the thread count to the machine's load. Call it between steps or batches."""
    if ceiling := _most.get():
        _set(_policy.count(ceiling))


def _set(count: int) -> None:
    if count != torch.get_num_threads():  # setting it empties oneDNN's caches
        torch.set_num_threads(count)
