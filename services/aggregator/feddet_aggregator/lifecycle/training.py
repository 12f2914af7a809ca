"""The states that a round goes through. Each is a method that returns the next state."""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from feddet.errors import FeddetError
from feddet.federation import build
from feddet.federation.schedule import steps_per_round
from feddet.federation.stage import BadUpdate, Trait
from feddet.runs.history import Cost, UpdateRecord
from feddet.runs.members import Member
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.collecting import Collector
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Requests
from feddet_aggregator.lifecycle.scoring import Scoring
from feddet_aggregator.lifecycle.secure_sum import SecureCollector
from feddet_aggregator.lifecycle.stepping import StepCollector
from feddet_aggregator.lifecycle.validation_gate import RoundValidator, WholeRoundValidator
from feddet_aggregator.store import disk
from feddet_aggregator.store.broadcasts import Broadcasts
from feddet_aggregator.store.global_model import GlobalModel
from feddet_aggregator.store.live_model import LiveModel

log = logging.getLogger(__name__)


class State(Enum):
    ENROLLING = auto()  # too few clients have joined
    AWAITING_SCORES = auto()  # the evaluator is too far behind
    PREPARING = auto()  # the strategy's broadcast is being worked out
    COLLECTING = auto()  # the clients train
    VERIFYING = auto()  # their files are hashed again, if they have lain long
    VALIDATING = auto()  # the validation gate tries them
    UPDATING = auto()  # the server update is worked out, written and committed
    FINISHING = auto()  # the last scores are awaited
    FINISHED = auto()


def _parts_of(run: Run, requests: Requests) -> tuple[GlobalModel, Collector, type[RoundValidator]]:
    if steps := run.algorithm.steps:
        live = LiveModel(run, steps)
        return live, StepCollector(run, requests, live, steps), WholeRoundValidator
    model, is_masked = GlobalModel(run), run.declared.has(Trait.MASKED)
    collector = SecureCollector(run, requests, model) if is_masked else Collector(run, requests)
    return model, collector, RoundValidator


class Training:
    def __init__(self, run: Run, requests: Requests, scoring: Scoring) -> None:
        self._run, self._scoring = run, scoring
        self.broadcasts = Broadcasts(run)
        self.model, self.collector, validator = _parts_of(run, requests)
        gate, is_masked = build.validation_gate(run.config), run.declared.has(Trait.MASKED)
        self._validator = gate and validator(run, scoring, self.model, gate)
        self.number = run.history.committed() + 1  # the round that is open, or will be next
        self.state = self._opening()
        self.counted = run.history.last_counted()  # each client's latest update
        self.left_out = run.history.left_out() if gate or is_masked else []  # in the whole run
        self.cost = run.history.cost(self.number)
        self.missed: Counter[str] = Counter()  # rounds that closed without each client
        self.phase_seconds: dict[admin_pb2.Phase.ValueType, float] = {}  # the last of each
        self._records: dict[str, UpdateRecord] = {}  # of the round that is being closed
        self._pruning: Future[None] | None = None
        self._phase_began = self._costed_at = run.clock()

    @property
    def phase(self) -> admin_pb2.Phase.ValueType:
        is_over = self.state == State.FINISHED
        return admin_pb2.PHASE_FINISHED if is_over else TRANSITIONS[self.state].phase

    def flow(self) -> Flow[None]:
        while self.state != State.FINISHED:
            following = yield from TRANSITIONS[self.state].handler(self)
            assert following in TRANSITIONS[self.state].following
            self.cost, self._costed_at = self.cost_so_far(), self._run.clock()
            phase, self.state = self.phase, following
            if self.phase != phase:
                self.phase_seconds[phase] = self._costed_at - self._phase_began
                self._phase_began = self._costed_at

    def cost_so_far(self) -> Cost:
        """Waiting for sites to join, and time after the last round, belong to no round."""
        if self.state in (State.ENROLLING, State.FINISHING, State.FINISHED):
            return self.cost
        return replace(self.cost, seconds=self.cost.seconds + self._run.clock() - self._costed_at)

    def _opening(self) -> State:
        """Where a round begins, be it the next or one that has to begin again."""
        if self.number > self._run.config.rounds:
            return State.FINISHING
        return State.AWAITING_SCORES if roster.has_enough(self._run) else State.ENROLLING

    def _enrolling(self) -> Flow[State]:
        yield lambda: roster.has_enough(self._run)
        return State.AWAITING_SCORES

    def _awaiting_scores(self) -> Flow[State]:
        yield self._scoring.is_keeping_up
        if not roster.is_out_of_budget(self._run, self.number):
            return State.PREPARING
        if self.number == 1:
            raise FeddetError("the privacy budget was used up before any round could be committed")
        log.warning("the privacy budget is used up: the run ends", extra={"round": self.number - 1})
        self._run.reconfigure(self._run.config.with_rounds(self.number - 1))
        self._scoring.end_early()
        return State.FINISHING

    def _preparing(self) -> Flow[State]:
        yield from self.broadcasts.prepare(self.counted, self.model.state.strategy)
        return State.COLLECTING

    def _collecting(self) -> Flow[State]:
        run, number = self._run, self.number
        weights_sha256 = run.history.sha256(number - 1) or ""

        def task_for(client: Member) -> pb.TrainTask:
            last = self.counted.get(client.name)
            return pb.TrainTask(
                round=number,
                rounds=run.config.rounds,
                planned_steps=steps_per_round(client.examples, run.config.train),
                last_update_sha256=last.sha256 if last else "",
                weights_sha256=weights_sha256,
                releases=run.budgets[client.name].releases,
            )

        invited = roster.selected(run, number, self.counted)
        log.info("round opened for %d clients", len(invited), extra={"round": number})
        if not (yield from self.collector.collect(number, invited, task_for)):
            return self._opening()
        for client in self.collector.updates.waiting_for:
            self.missed[client] += 1
            log.warning("round closed without it", extra={"round": number, "client": client})
        return State.VERIFYING

    def _verifying(self) -> Flow[State]:
        self._records = self._run.history.updates(self.number)
        if (yield from self.model.are_intact(self._records.values())):
            return State.VALIDATING if self._validator else State.UPDATING
        if self.collector.may_repeat:
            return self._opening()
        self._roll_back("an upload is damaged on disk")
        return State.UPDATING

    def _validating(self) -> Flow[State]:
        assert self._validator
        # The gate compares with the best score so far, so earlier rounds must be scored first.
        yield lambda: not self._scoring.backlog()
        self._records |= yield from self._validator.left_out(
            self.number, self._records, self.counted
        )
        return State.UPDATING

    def _updating(self) -> Flow[State]:
        run, number, strategy_state = self._run, self.number, self.broadcasts.state
        if self._pruning:  # it would delete the files that are about to be written
            yield self._pruning.done
            self._pruning.result()
        try:
            sha256s = yield from self.model.advance(number, self._records, strategy_state)
        except BadUpdate as bad:
            self._roll_back(bad.detail)
            sha256s = yield from self.model.advance(number, self._records, strategy_state)
        left_out = [record for record in self._records.values() if record.verdict]
        run.history.commit(number, sha256s[0], self.cost_so_far(), sha256s[1], left_out)
        log.info("round committed with %d updates", len(self._records), extra={"round": number})
        self.left_out += left_out
        self.counted |= self._records
        self.number, self.cost, self._costed_at = number + 1, Cost(), run.clock()
        self._pruning = run.submit(disk.pruning(run, self._scoring.backlog(), self.counted))
        return self._opening()

    def _finishing(self) -> Flow[State]:
        yield self._scoring.is_done
        yield from self._run.in_workers(disk.pruning(self._run, [], self.counted))
        disk.empty_spool(self._run)
        return State.FINISHED

    def _roll_back(self, why: str) -> None:
        """A secure sum that has been opened may not be taken again, so its round is left empty."""
        log.error("rolled back, since the sum is not sound: %s", why, extra={"round": self.number})
        verdict = {"verdict": "rolled_back"}
        self._records = {
            c: record.model_copy(update=verdict) for c, record in self._records.items()
        }


class Row(NamedTuple):
    handler: Callable[[Training], Flow[State]]
    phase: admin_pb2.Phase.ValueType  # which `status` shows
    following: set[State]


_OPENING = {State.ENROLLING, State.AWAITING_SCORES, State.FINISHING}
TRANSITIONS = {
    State.ENROLLING: Row(Training._enrolling, admin_pb2.PHASE_ENROLLING, {State.AWAITING_SCORES}),
    State.AWAITING_SCORES: Row(
        Training._awaiting_scores, admin_pb2.PHASE_SCORING, {State.PREPARING, State.FINISHING}
    ),
    State.PREPARING: Row(Training._preparing, admin_pb2.PHASE_TRAINING, {State.COLLECTING}),
    State.COLLECTING: Row(
        Training._collecting, admin_pb2.PHASE_TRAINING, {State.VERIFYING, *_OPENING}
    ),
    State.VERIFYING: Row(
        Training._verifying, admin_pb2.PHASE_FOLDING, {State.VALIDATING, State.UPDATING, *_OPENING}
    ),
    State.VALIDATING: Row(Training._validating, admin_pb2.PHASE_FOLDING, {State.UPDATING}),
    State.UPDATING: Row(Training._updating, admin_pb2.PHASE_FOLDING, _OPENING),
    State.FINISHING: Row(Training._finishing, admin_pb2.PHASE_SCORING, {State.FINISHED}),
}
