"""The global weights: the strategy's mathematics, applied to files."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from feddet import files
from feddet.errors import FeddetError
from feddet.federation.folding import Folded, fold
from feddet.privacy.gaussian import largest_norm
from feddet.runs.checkpoints import is_intact, verified
from feddet.runs.history import UpdateRecord
from feddet.tensors.files import TensorFile, save, to_bytes
from feddet.tensors.schema import Kind, Tensors
from feddet.tensors.update import BadUpdate, UpdateCheck, check_masked
from feddet_aggregator.means import mean_of
from feddet_aggregator.state import RunState

log = logging.getLogger(__name__)

_OWED_GRADIENTS = 30  # how many rounds' worth a lossy preset may send at once
_VOUCHED_FOR_S = 30  # an untouched file as young as this is still read from memory


class GlobalModel:
    def __init__(self, state: RunState) -> None:
        self._state, self._run, self._manifest = state, state.directory, state.manifest
        verified(self._run.fixed, self._manifest.fixed_sha256)
        self._now = self._recover(state.history.committed())
        self._check = self._check_against(self._now.weights)
        self._vouched: dict[str, tuple[object, float]] = {}

    @property
    def max_bytes(self) -> int:
        return self._check.max_bytes

    @property
    def check(self) -> Callable[[Path], float]:
        """From an upload of this round to its norm. It raises BadUpdate."""
        if self._state.config.privacy.is_secure:
            return partial(check_masked, schema=self._manifest.tensors)
        return self._check

    def vouch_for(self, record: UpdateRecord) -> None:
        """Its file has just been hashed."""
        self._vouched[record.client] = self._stamp(record), time.monotonic() + _VOUCHED_FOR_S

    async def are_intact(self, records: Iterable[UpdateRecord]) -> bool:
        checks = []
        for record in records:
            stamp, until = self._vouched.pop(record.client, (None, 0))
            if time.monotonic() > until or stamp != self._stamp(record):
                path = self._run.update(record.round, record.client)
                checks.append(self._state.in_worker(partial(is_intact, path, record.sha256)))
        return all(await asyncio.gather(*checks))

    def _stamp(self, record: UpdateRecord) -> tuple[int, int] | None:
        path = self._run.update(record.round, record.client)
        return (path.stat().st_size, path.stat().st_ctime_ns) if path.exists() else None

    @property
    def carried(self) -> Tensors:
        return self._now.carried

    def tried(self, number: int, records: Collection[UpdateRecord]) -> Tensors:
        """The weights that these updates would lead to."""
        return self._folded(number, self._now, records).weights

    async def advance(
        self, number: int, records: Collection[UpdateRecord], also_carried: Tensors
    ) -> tuple[str, str | None]:
        """Fold a round's updates and write the result. Returns the SHA-256 of its two files."""

        def fold_updates() -> None:
            folded = self._folded(number, self._now, records)
            self._now = folded._replace(carried={**folded.carried, **also_carried})
            self._check = self._check_against(self._now.weights)

        await self._state.in_worker(fold_updates)
        writes = (partial(_written, *pair) for pair in self._files(number, self._now).items())
        weights, carried, _ = await asyncio.gather(*map(self._state.in_worker, writes))
        assert weights
        return weights, carried

    def _check_against(self, weights: Tensors) -> UpdateCheck:
        config, schema = self._state.config, self._manifest.tensors
        slack = _OWED_GRADIENTS if self._state.coding.is_lossy else 1.1
        clipped = slack * (config.train.clip_norm or math.inf)
        is_noise = config.privacy.is_per_client
        return UpdateCheck(
            schema,
            weights,
            config.participation.max_update_norm,
            variates=self._manifest.has_variates,
            gradient_norm=clipped if config.strategy.name == "fedsgd" else None,
            noise_norm=slack * largest_norm(schema, config.privacy) if is_noise else None,
        )

    def _files(self, number: int, folded: Folded) -> dict[Path, Tensors]:
        paths = self._run.checkpoint(number), self._run.carried(number), self._run.step(number)
        return dict(zip(paths, folded, strict=True))

    def _folded(self, number: int, before: Folded, records: Collection[UpdateRecord]) -> Folded:
        """Raises BadUpdate of a secure sum, whose terms could not be checked one by one."""
        counted = [record for record in records if not record.verdict]
        mean = mean_of(self._state, number, counted, before.weights)
        if self._state.config.privacy.is_secure:
            # Rounding may take a variance just under 0, which the fold puts right.
            parameters = self._manifest.tensors.shapes(Kind.PARAMETER)
            sums = (pair for pair in mean.items() if pair[0] in parameters)
            self._check_against(before.weights).of_values(sums)
        return fold(number, before, mean, self._manifest.tensors, self._manifest.config_at(number))

    def _stored(self, number: int) -> Folded | None:
        """As it was committed, or None if a file of it is missing or damaged."""
        checkpoint, carried = self._run.checkpoint(number), self._run.carried(number)
        carried_sha256 = self._state.history.carried_sha256(number)
        if not is_intact(checkpoint, self._state.history.sha256(number)) or (
            carried_sha256 and not is_intact(carried, carried_sha256)
        ):
            return None
        return Folded(
            dict(TensorFile(checkpoint)), dict(TensorFile(carried) if carried_sha256 else ()), {}
        )

    def _recover(self, number: int) -> Folded:
        """A damaged round is folded again from the one before it."""
        if stored := self._stored(number):
            return stored
        history = self._state.history
        sha256s = {
            self._run.checkpoint(number): history.sha256(number),
            self._run.carried(number): history.carried_sha256(number),
        }
        contents = self._files(number, self._folded_again(number))
        for path, sha256 in sha256s.items():
            if not sha256 or is_intact(path, sha256):
                continue
            # Nothing is overwritten until its replacement is known to be what was committed.
            if hashlib.sha256(content := to_bytes(contents[path])).hexdigest() != sha256:
                raise FeddetError(
                    f"{path} is missing or damaged, and cannot be made again: restore it from a "
                    "backup, or start a new run with model.weights set to an intact checkpoint"
                )
            files.write(path, content)
            log.warning("%s was damaged, and has been made again from its updates", path.name)
        stored = self._stored(number)
        assert stored
        return stored

    def _folded_again(self, number: int) -> Folded:
        """Empty if what the round was made from is damaged too."""
        before, records = self._stored(number - 1), self._state.history.updates(number).values()
        if before and all(is_intact(self._run.update(number, r.client), r.sha256) for r in records):
            with suppress(BadUpdate):
                return self._folded(number, before, records)
        return Folded({}, {}, {})


def _written(path: Path, tensors: Tensors) -> str | None:
    if not tensors:
        return None
    save(path, tensors)
    return files.sha256_of(path)
