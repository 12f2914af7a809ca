"""Runs the lifecycle on the event loop, with the real clock and real threads."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from typing import Any

from feddet.runs.directory import RunDirectory
from feddet.runs.members import Member
from feddet.v1.federation_pb2 import AttendResponse
from feddet_aggregator.lifecycle.context import Run
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.lifecycle.requests import Request
from feddet_aggregator.store import disk

_TICK_S = 0.5


class Driver:
    def __init__(
        self, directory: RunDirectory, connection: sqlite3.Connection, workers: Executor
    ) -> None:
        """There are few workers, so that memory does not grow with the clients."""
        self.workers = workers
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._changed = asyncio.Event()
        self._awaited: dict[Request, set[str]] = {}
        run = Run(directory, connection, time.monotonic, self._submit)
        disk.sweep_scratch(run)
        self.lifecycle = Lifecycle(run, self._wake_those_concerned)
        disk.check_space(run)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Keep time passing for the lifecycle. Raises whatever it fails with."""
        self.lifecycle.advance()
        while not self.lifecycle.failure and not condition():
            self._changed.clear()
            try:  # not `wait_for`, which in Python 3.11 can swallow a cancellation
                async with asyncio.timeout(_TICK_S):
                    await self._changed.wait()
            except TimeoutError:
                self.lifecycle.advance()
        if self.lifecycle.failure:
            raise self.lifecycle.failure

    async def tasks_of(self, member: Member) -> AsyncIterator[AttendResponse]:
        """Its task now, and again whenever that changes."""
        sent, news = None, self._news[member.name]
        while True:
            news.clear()
            if (task := self.lifecycle.task_for(member)) != sent:
                yield (sent := task)
            await news.wait()

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        future = self.workers.submit(job)
        asyncio.wrap_future(future).add_done_callback(self._job_done)
        return future

    def _job_done(self, future: asyncio.Future[Any]) -> None:
        future.exception()  # the flow that waits for it raises that, so the loop need not log it
        self.lifecycle.advance()

    def _wake_those_concerned(self) -> None:
        before, nobody, changed = self._awaited, set[str](), set[str]()
        self._awaited = now = {each: {*each.quorum.waiting_for} for each in self.lifecycle.requests}
        for request in before | now:
            changed |= before.get(request, nobody) ^ now.get(request, nobody)
        for name in self._news if self.lifecycle.is_finished else changed:
            self._news[name].set()
        self._changed.set()
