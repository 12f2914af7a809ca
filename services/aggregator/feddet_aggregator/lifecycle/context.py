"""What every part of the lifecycle shares. Only one thread touches it."""

import sqlite3
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from feddet.config.model import Config
from feddet.federation import build
from feddet.runs.budgets import Budgets
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from feddet.runs.members import Members
from feddet_aggregator.lifecycle.presence import Presence

Result = TypeVar("Result")

# A part of the lifecycle that takes time. It yields a condition, and is resumed once that holds.
Flow = Generator[Callable[[], bool], None, Result]


class Run:
    def __init__(
        self,
        directory: RunDirectory,
        connection: sqlite3.Connection,
        clock: Callable[[], float],
        submit: Callable[[Callable[[], Any]], Future[Any]],
    ) -> None:
        """`submit` starts work on tensors in another thread."""
        self.directory, self.clock, self.submit = directory, clock, submit
        self.manifest = directory.read_manifest()
        self.config = self.manifest.config
        self.algorithm = build.build(self.config, self.manifest.tensors)
        self.declared = self.algorithm.declared
        self.history = History(connection)
        self.members = Members(connection)
        self.budgets = Budgets(connection, self.config)
        self.presence = Presence(clock)

    def reconfigure(self, config: Config) -> None:
        """For good. The stages stay as they were built."""
        self.config = config
        self.manifest = self.manifest.model_copy(update={"config": self.config})
        self.directory.write_manifest(self.manifest)

    def in_workers(self, *jobs: Callable[[], Result]) -> Flow[list[Result]]:
        futures = [self.submit(job) for job in jobs]
        for future in futures:
            yield future.done
        return [future.result() for future in futures]
