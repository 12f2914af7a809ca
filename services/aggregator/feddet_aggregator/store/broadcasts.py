"""What a strategy sends its clients beside the weights, such as SCAFFOLD's corrections."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from feddet import files
from feddet.federation.strategies.base import Broadcast
from feddet.runs.checkpoints import verified
from feddet.runs.history import UpdateRecord
from feddet.tensors.files import TensorFile, save
from feddet.tensors.schema import Tensors
from feddet_aggregator.lifecycle.context import Flow, Run


class Broadcasts:
    def __init__(self, run: Run) -> None:
        self._run, self._strategy = run, run.algorithm.strategy
        self.state: Tensors = {}  # the strategy's, to be committed with the open round
        self._broadcast: Broadcast | None = None
        self._files: dict[str, Future[tuple[Path, str]]] = {}
        self._one_at_a_time = threading.Lock()  # each is as large as the model
        if self._strategy.extra_codec:
            counted = run.history.last_counted()
            for record in filter(None, (counted.get(m.name) for m in run.members.roster())):
                verified(run.directory.update(record.round, record.client), record.sha256)

    def prepare(self, counted: Mapping[str, UpdateRecord], state: Tensors) -> Flow[None]:
        """For the round that is about to open, from each client's last update that counted."""
        if not self._strategy.extra_codec:
            return
        run, self._broadcast, self._files = self._run, None, {}
        payloads = {c: TensorFile(run.directory.update(r.round, c)) for c, r in counted.items()}
        weights = {client: record.weight for client, record in counted.items()}
        sizes = {m.name: (m.examples, weights.get(m.name, 1.0)) for m in run.members.roster()}
        job = partial(
            self._strategy.broadcast, payloads, run.algorithm.aggregator.shares(sizes), state
        )
        ((self._broadcast, self.state),) = yield from run.in_workers(job)

    def file_for(self, client: str) -> Future[tuple[Path, str]]:
        """Its path and SHA-256. It is written when it is first asked for."""
        broadcast = self._broadcast
        assert broadcast
        whose = "" if broadcast.is_shared else client
        path = self._run.directory.spool / f"{whose}@correction"

        def write() -> tuple[Path, str]:
            with self._one_at_a_time:
                save(path, broadcast.for_client(client))
            return path, files.sha256_of(path)

        if whose not in self._files:
            self._files[whose] = self._run.submit(write)
        return self._files[whose]
