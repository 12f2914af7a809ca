"""The global weights and the stages' state: the algorithm's server round, applied to files."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError

from feddet import files
from feddet.errors import FeddetError
from feddet.federation.aggregators.mean import Contribution
from feddet.federation.stage import BadUpdate, ServerRound, StageStates
from feddet.federation.update_check import UpdateCheck
from feddet.runs.checkpoints import is_intact, verified
from feddet.runs.directory import RunDirectory
from feddet.runs.history import UpdateRecord
from feddet.tensors.files import TensorFile, joined, save, split, to_bytes
from feddet.tensors.flat import column_blocks
from feddet.tensors.schema import Kind, Tensors
from feddet.v1.privacy_pb2 import SecureTranscript
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.store.threads import Threads

log = logging.getLogger(__name__)

Records = Mapping[str, UpdateRecord]

_VOUCHED_FOR_S = 30  # an untouched file as young as this is still read from memory
# How the names of each stage's tensors start in a round's state file.
_PREFIXES = {
    "strategy": "coded-variate/",
    "codec": "coded-delta/",
    "aggregator": "aggregator/",
    "optimizer": "moments/",
}


def read_transcript(directory: RunDirectory, number: int) -> SecureTranscript | None:
    try:
        return SecureTranscript.FromString(directory.transcript(number).read_bytes())
    except (FileNotFoundError, DecodeError):
        return None


class GlobalModel:
    def __init__(self, run: Run) -> None:
        self._threads = Threads(sum(run.manifest.tensors.sizes(Kind.PARAMETER).values()))
        self._run, self._directory = run, run.directory
        verified(run.directory.fixed, run.manifest.fixed_sha256)
        self._repair(run.history.committed())
        self._weights, self.state = self._read(run.history.committed())
        self.check = run.algorithm.check_against(self._weights)  # for the open round's uploads
        self._vouched: dict[str, tuple[object, float]] = {}

    def vouch_for(self, record: UpdateRecord) -> None:
        """Its file has just been hashed."""
        self._vouched[record.client] = self._stamp(record), self._run.clock() + _VOUCHED_FOR_S

    def are_intact(self, records: Iterable[UpdateRecord]) -> Flow[bool]:
        checks = []
        for record in records:
            stamp, until = self._vouched.pop(record.client, (None, 0))
            if self._run.clock() > until or stamp != self._stamp(record):
                checks.append(partial(is_intact, self._path_of(record), record.sha256))
        return all((yield from self._run.in_workers(*checks)))

    def write_trial(self, number: int, records: Records) -> Flow[str]:
        """Write the weights that these updates would lead to, and return the file's SHA-256."""

        def write() -> str:
            weights = self._server_round(number, records, self._weights, self.state, self.check)[0]
            return _written(self._directory.trial, weights)

        return (yield from self._run.in_workers(write))[0]

    def advance(
        self, number: int, records: Records, strategy_state: Tensors
    ) -> Flow[tuple[str, str | None]]:
        """Apply a round's updates. Returns the SHA-256 of the checkpoint and of the state file."""

        def update() -> Tensors:
            before = replace(self.state, strategy=strategy_state)
            self._weights, step, self.state = self._server_round(
                number, records, self._weights, before, self.check
            )
            self.check = self._run.algorithm.check_against(self._weights)
            return step

        (step,) = yield from self._run.in_workers(update)
        state = joined(vars(self.state), _PREFIXES)
        checkpoint, state_file, _ = yield from self._run.in_workers(
            partial(_written, self._directory.checkpoint(number), self._weights),
            partial(_written, self._directory.server_state(number), state),
            partial(_written, self._directory.step(number), step, is_hashed=False),
        )
        return checkpoint, state_file or None

    def _server_round(
        self,
        number: int,
        records: Records,
        weights: Tensors,
        state: StageStates,
        check: UpdateCheck,
    ) -> tuple[Tensors, Tensors, StageStates]:
        contributions = [
            Contribution(
                r.client,
                r.examples,
                TensorFile(self._path_of(r)),
                r.steps / r.planned_steps,
                r.weight,
            )
            for r in records.values()
            if r.weight and not r.verdict
        ]
        now = replace(
            self._now(number, weights), transcript=read_transcript(self._directory, number)
        )
        return self._run.algorithm.server_round(contributions, state, now, check)

    def _now(self, number: int, weights: Tensors) -> ServerRound:
        columns = partial(column_blocks, self._directory.spool)
        rounds = self._run.manifest.length_at(number)
        return ServerRound(number, rounds, weights, columns=columns, spread=self._threads)

    def _path_of(self, record: UpdateRecord) -> Path:
        return self._directory.update(record.round, record.client)

    def _stamp(self, record: UpdateRecord) -> tuple[int, int] | None:
        path = self._path_of(record)
        return (path.stat().st_size, path.stat().st_ctime_ns) if path.exists() else None

    def _read(self, number: int) -> tuple[Tensors, StageStates]:
        has_state = self._run.history.state_sha256(number)
        state = dict(TensorFile(self._directory.server_state(number)) if has_state else ())
        return dict(TensorFile(self._directory.checkpoint(number))), StageStates(
            **split(state, _PREFIXES)
        )

    def _damaged(self, number: int) -> dict[Path, str | None]:
        """The round's files that are not as they were committed, with the SHA-256 of each then."""
        committed = {self._directory.checkpoint(number): self._run.history.sha256(number)}
        if sha256 := self._run.history.state_sha256(number):
            committed[self._directory.server_state(number)] = sha256
        return {path: sha256 for path, sha256 in committed.items() if not is_intact(path, sha256)}

    def _repair(self, number: int) -> None:
        """Make a damaged round's files again, from its updates and the round before."""
        if not (damaged := self._damaged(number)):
            return
        weights: Tensors = {}
        records, state = self._run.history.updates(number), StageStates()
        are_whole = all(is_intact(self._path_of(r), r.sha256) for r in records.values())
        if are_whole and not self._damaged(number - 1):
            weights, state = self._read(number - 1)
            check = self._run.algorithm.check_against(weights)
            with suppress(BadUpdate):
                weights, _, state = self._server_round(number, records, weights, state, check)
        for path, sha256 in damaged.items():
            is_checkpoint = path == self._directory.checkpoint(number)
            content = to_bytes(weights if is_checkpoint else joined(vars(state), _PREFIXES))
            # Nothing is overwritten until its replacement is known to be what was committed.
            if hashlib.sha256(content).hexdigest() != sha256:
                raise FeddetError(
                    f"{path} is missing or damaged, and cannot be made again: restore it from a "
                    "backup, or start a new run with model.weights set to an intact checkpoint"
                )
            files.write(path, content)
            log.warning("%s was damaged, and has been made again from its updates", path.name)


def _written(path: Path, tensors: Tensors, *, is_hashed: bool = True) -> str:
    """The file's SHA-256. With no tensors there is no file, and it is empty."""
    if tensors:
        save(path, tensors)
    return files.sha256_of(path) if tensors and is_hashed else ""
