"""The global model within a round of many steps. It is in memory until the round is committed."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from feddet.federation.stage import StageStates
from feddet.federation.step_algorithm import StepAlgorithm, Term
from feddet.federation.update_check import UpdateCheck
from feddet.privacy.randomness import Words
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Tensors
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.store.global_model import GlobalModel, Records


class LiveModel(GlobalModel):
    """A *version* names its weights: a checkpoint's SHA-256, or a hash of the moves since."""

    def __init__(self, run: Run, algorithm: StepAlgorithm) -> None:
        self._algorithm = algorithm
        self._live: tuple[Tensors, StageStates] = {}, StageStates()
        super().__init__(run)
        self.version = self.moved_from = self._committed = ""
        self._move: Tensors = {}
        self._replicas: dict[bool, Future[tuple[bytes, str]]] = {}  # by whether it is a move
        self._return_to(run.history.sha256(run.history.committed()) or "")

    def rewind(self) -> None:
        """Drop the steps of a round that has to begin again."""
        if self.version != self._committed:
            self._return_to(self._committed)

    def bits_for(self, clients: int) -> int:
        return self._algorithm.bits_for(clients, self._live[1])

    def step(
        self, total: Words, terms: Sequence[Term], bits: int, number: int, within: float
    ) -> Flow[bytes]:
        """Returns the move, as safetensors. `within` is the share of the round that is done."""
        weights, state = self._live
        now = replace(self._now(number, weights), within=within)

        def work() -> tuple[tuple[Tensors, StageStates], Tensors, bytes, str]:
            moved, move, after = self._algorithm.server_step(total, terms, bits, state, now)
            digest = hashlib.sha256(self.version.encode())
            digest.update(payload := to_bytes(move))
            return (moved, after), move, payload, digest.hexdigest()

        ((self._live, self._move, payload, version),) = yield from self._run.in_workers(work)
        self.moved_from, self.version, self._replicas = self.version, version, {}
        return payload

    def replica_for(self, held: str) -> Future[tuple[bytes, str]]:
        """What brings a client's copy up to date, and its SHA-256."""
        is_move, (weights, state) = bool(held) and held == self.moved_from, self._live
        tensors = self._move if is_move else {**weights, **self._algorithm.grid_of(state)}
        tensors = {**tensors, "version": np.frombuffer(self.version.encode(), np.uint8)}

        def write() -> tuple[bytes, str]:
            return (content := to_bytes(tensors)), hashlib.sha256(content).hexdigest()

        if is_move not in self._replicas:
            self._replicas[is_move] = self._run.submit(write)
        return self._replicas[is_move]

    def are_intact(self, records: object) -> Flow[bool]:
        yield from ()  # no update is a file
        return True

    def advance(
        self, number: int, records: Records, strategy_state: Tensors
    ) -> Flow[tuple[str, str | None]]:
        sha256s = yield from super().advance(number, records, strategy_state)
        if self._weights is self._live[0]:
            self.version, self._committed, self._replicas = sha256s[0], sha256s[0], {}
        else:
            self._return_to(sha256s[0])
        return sha256s

    def _server_round(
        self,
        number: int,
        records: Records,
        weights: Tensors,
        state: StageStates,
        check: UpdateCheck,
    ) -> tuple[Tensors, Tensors, StageStates]:
        """A round counts whole, or not at all."""
        counts = any(not record.verdict for record in records.values())
        return (self._live[0], {}, self._live[1]) if counts else (weights, {}, state)

    def _return_to(self, sha256: str) -> None:
        self._live = self._weights, self._algorithm.started(self.state)
        self.version, self._committed, self.moved_from, self._replicas = sha256, sha256, "", {}
