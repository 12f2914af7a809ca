"""The training rounds: select, gather, fold, commit."""

import logging
import time
from collections import Counter
from dataclasses import replace
from functools import partial

from feddet.errors import FeddetError
from feddet.federation.gathering import Gathering
from feddet.federation.schedule import steps_per_round
from feddet.runs.checkpoints import is_intact
from feddet.runs.history import Cost, UpdateRecord
from feddet.runs.members import Member
from feddet.tensors.update import BadUpdate
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.canvass import (
    canvass,
    canvass_clients,
    gathering_of_clients,
    has_enough_clients,
    is_out_of_budget,
    is_stranded,
    roster_names,
)
from feddet_aggregator.gate import outdated
from feddet_aggregator.model import GlobalModel
from feddet_aggregator.scores import Scores
from feddet_aggregator.secure import SecureSum
from feddet_aggregator.selecting import selected
from feddet_aggregator.state import RunState
from feddet_aggregator.storage import prune
from feddet_aggregator.trials import Trials
from feddet_aggregator.variates import Variates

log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, state: RunState, scores: Scores) -> None:
        self._state, self._scores = state, scores
        self.variates, self.model = Variates(state), GlobalModel(state)
        self.secure, self.trials = SecureSum(state), Trials(state, self.model)
        self.number = state.history.committed() + 1  # the round that is open, or will be next
        self.phase = admin_pb2.PHASE_ENROLLING
        self.gathering = Gathering(closed=True)
        self.counted = state.history.last_counted()
        self.cost = state.history.cost(self.number)
        self.missed: Counter[str] = Counter()  # rounds that closed without each client
        self.phase_seconds: dict[admin_pb2.Phase.ValueType, float] = {}  # the last of each
        self._phase_started = time.monotonic()

    async def run(self) -> None:
        state = self._state
        pruning = None
        while self.number <= state.config.rounds:
            await state.until(lambda: has_enough_clients(state))
            self._enter(admin_pb2.PHASE_SCORING)
            await state.until(self._scores.is_keeping_up)
            if is_out_of_budget(state, self.number):
                self._end_early()
            elif records := await self._gather():  # else the round opens again
                if pruning:
                    await pruning
                await self._commit(records)
                pruning = prune(state, self._scores.backlog(), self.counted)
        self._enter(admin_pb2.PHASE_SCORING)
        await state.until(self._scores.is_done)
        self._enter(admin_pb2.PHASE_FINISHED)

    async def prepare(self) -> None:
        await self.variates.prepare(self._state.members.roster(), self.counted, self.model.carried)

    def open_gatherings(self) -> list[Gathering]:
        gatherings = self.gathering, self.secure.gathering, self.trials.gathering
        return [each for each in gatherings if not each.closed]

    def waiting_for(self) -> set[str]:
        return {name for each in self.open_gatherings() for name in each.waiting_for}

    def task_for(self, client: Member) -> pb.TrainTask | None:
        if not self.gathering.expects(client.name):
            return None
        last, config = self.counted.get(client.name), self._state.config
        return pb.TrainTask(
            round=self.number,
            rounds=config.rounds,
            planned_steps=steps_per_round(client.examples, config.train),
            last_update_sha256=last.sha256 if last else "",
            weights_sha256=self._state.history.sha256(self.number - 1) or "",
            secure=self.secure.view_of(client.name) if config.privacy.is_secure else None,
            releases=self._state.budgets[client.name].releases,
        )

    def require_expected(self, client: str, number: int) -> None:
        if number == self.number and self.gathering.expects(client):
            return
        if self._state.history.update(number, client):
            raise outdated("duplicate", f"another update of yours counts in round {number}")
        is_folding = number == self.number and client in self.gathering.waiting_for
        if is_folding or number == self.number - 1:
            raise outdated("late", f"round {number} closed before this update arrived")
        if number < self.number:
            raise outdated("stale", f"round {number} is long over: this is round {self.number}")
        raise outdated("unexpected", f"you have no task in round {number}")

    def accept(self, record: UpdateRecord) -> None:
        """Count an expected update whose file is in place."""
        self._state.history.add_update(record, self.cost_so_far())
        self.model.vouch_for(record)
        self.gathering.answer(record.client)
        self._state.presence[record.client].problem = ""
        self._state.presence.wake([record.client])
        self._state.announce_change()

    def withdraw(self, client: str) -> None:
        if not self.gathering.closed:
            self._state.history.remove_update(self.number, client)
            self.gathering.withdraw(client)
        self.secure.withdraw(client)
        self._state.presence.wake([client])
        self._state.announce_change()

    def cost_so_far(self) -> Cost:
        """Waiting for sites to join, and time after the last round, belong to no round."""
        counts = (
            self.phase != admin_pb2.PHASE_ENROLLING and self.number <= self._state.config.rounds
        )
        elapsed = time.monotonic() - self._phase_started if counts else 0
        return replace(self.cost, seconds=self.cost.seconds + elapsed)

    def _enter(self, phase: admin_pb2.Phase.ValueType) -> None:
        self.cost, now = self.cost_so_far(), time.monotonic()
        self.phase_seconds[self.phase] = now - self._phase_started
        self.phase, self._phase_started = phase, now

    async def _gather(self) -> dict[str, UpdateRecord]:
        """The round's updates, or none if it has to open again."""
        state, number = self._state, self.number
        self._enter(admin_pb2.PHASE_TRAINING)
        await self.prepare()
        invited = selected(state, number, self.counted)
        log.info("round opened for %d clients", len(invited), extra={"round": number})
        if state.config.privacy.is_secure:
            is_whole = await self.secure.run(number, invited, self._gather_masked)
        else:
            self._open(gathering_of_clients(state))
            await canvass_clients(state, self.gathering, invited, number)
            is_whole = self.gathering.has_enough()
        for client in self.gathering.waiting_for:
            self.missed[client] += 1
            log.warning("round closed without it", extra={"round": number, "client": client})

        self._enter(admin_pb2.PHASE_FOLDING)
        records = state.history.updates(number)
        if is_whole and await self.model.are_intact(records.values()):
            return records
        if is_whole and state.config.privacy.is_secure:
            return self._written_off(records, "an upload is damaged on disk")
        self.gathering = Gathering(closed=True)
        self._enter(admin_pb2.PHASE_ENROLLING)
        return {}

    async def _gather_masked(self, gathering: Gathering, invited: set[str]) -> None:
        self._open(gathering)
        gives_up = partial(is_stranded, self._state, gathering, self.number)
        await canvass(self._state, gathering, invited, list, self.number, gives_up)

    def _open(self, gathering: Gathering) -> None:
        """In a round that opens again, as after a restart, those acknowledged need not answer."""
        history, names = self._state.history, set(roster_names(self._state))
        for client, record in history.updates(self.number).items():
            path = self._state.directory.update(self.number, client)
            if client not in names or not is_intact(path, record.sha256):
                log.warning("dropped a revoked or damaged update", extra={"client": client})
                history.remove_update(self.number, client)
        self.gathering, gathering.answered = gathering, set(history.updates(self.number))

    async def _commit(self, records: dict[str, UpdateRecord]) -> None:
        state, number = self._state, self.number
        if state.config.defence.gate:
            await state.until(lambda: not self._scores.backlog())  # it goes by the best so far
            records |= {
                r.client: r for r in await self.trials.left_out(number, records, self.counted)
            }
        try:
            sha256, carried = await self.model.advance(number, records.values(), self.variates.owed)
        except BadUpdate as bad:
            records = self._written_off(records, bad.detail)
            sha256, carried = await self.model.advance(number, records.values(), self.variates.owed)
        left_out = [record for record in records.values() if record.verdict]
        self._enter(admin_pb2.PHASE_ENROLLING)
        state.history.commit(number, sha256, self.cost, carried, left_out)
        log.info("round committed with %d updates", len(records), extra={"round": number})
        self.trials.note(left_out)
        self.counted |= records
        self.number, self.cost, self.gathering = number + 1, Cost(), Gathering(closed=True)
        state.announce_change()

    def _written_off(self, records: dict[str, UpdateRecord], why: str) -> dict[str, UpdateRecord]:
        """A secure sum that has been opened may not be taken again, so its round is empty."""
        log.error("rolled back, since the sum is not sound: %s", why, extra={"round": self.number})
        return {
            c: record.model_copy(update={"verdict": "rolled_back"}) for c, record in records.items()
        }

    def _end_early(self) -> None:
        if self.number == 1:
            raise FeddetError("the privacy budget was used up before any round could be committed")
        log.warning("the privacy budget is used up: the run ends", extra={"round": self.number - 1})
        self._state.end_at(self.number - 1)
        self._scores.end_early()
        self._state.announce_change()
