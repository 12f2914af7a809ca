"""What every part of the aggregator shares. Only the event loop's thread touches it."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from feddet.runs.budgets import Budgets
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from feddet.runs.members import Members
from feddet.tensors.coding import Coding
from feddet_aggregator.presence import Presence

Result = TypeVar("Result")

_TICK_S = 0.5  # for conditions that come true with time alone


class RunState:
    def __init__(
        self, directory: RunDirectory, connection: sqlite3.Connection, workers: Executor
    ) -> None:
        self.directory = directory
        self.manifest = directory.read_manifest()
        self.config = self.manifest.config
        self.coding = Coding(self.manifest.tensors, self.config.transfer.preset)
        self.history = History(connection)
        self.members = Members(connection)
        self.budgets = Budgets(connection, self.config)
        self.presence = Presence()
        self.failure: asyncio.Future[None] = asyncio.Future()
        self._workers = workers
        self._changed = asyncio.Event()

    def end_at(self, number: int) -> None:
        """Make that round the last, for good."""
        self.config = self.config.with_rounds(number)
        self.manifest = self.manifest.model_copy(update={"config": self.config})
        self.directory.write_manifest(self.manifest)

    def announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S):
                    await self._changed.wait()

    def in_worker(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        """For work on tensors. There are few workers, so memory does not grow with the clients."""
        return asyncio.get_running_loop().run_in_executor(self._workers, work)

    def fail(self, error: Exception) -> None:
        """Stop the aggregator, from a call that found that its storage has failed."""
        if not self.failure.done():
            self.failure.set_exception(error)
