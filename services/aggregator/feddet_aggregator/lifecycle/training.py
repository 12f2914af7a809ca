"""The states that a round goes through. Each is a method that returns the next state."""

import logging
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum, auto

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
from feddet_aggregator.lifecycle.validation_gate import Judge
from feddet_aggregator.store import disk
from feddet_aggregator.store.broadcasts import Broadcasts
from feddet_aggregator.store.global_model import GlobalModel

log = logging.getLogger(__name__)


class State(Enum):
    OPENING = auto()  # between rounds
    ENROLLING = auto()  # too few clients have joined
    AWAITING_SCORES = auto()  # the evaluator is too far behind
    PREPARING = auto()  # the strategy's broadcast is being worked out
    COLLECTING = auto()  # the clients train
    VERIFYING = auto()  # their files are hashed again, if they have lain long
    JUDGING = auto()  # the validation gate tries them
    UPDATING = auto()  # the server update is worked out, written and committed
    FINISHING = auto()  # the last scores are awaited
    FINISHED = auto()


# For each state: the phase that `status` shows, and the states that may follow.
TRANSITIONS = {
    State.OPENING: (
        admin_pb2.PHASE_SCORING,
        {State.ENROLLING, State.AWAITING_SCORES, State.FINISHING},
    ),
    State.ENROLLING: (admin_pb2.PHASE_ENROLLING, {State.AWAITING_SCORES}),
    State.AWAITING_SCORES: (admin_pb2.PHASE_SCORING, {State.PREPARING, State.FINISHING}),
    State.PREPARING: (admin_pb2.PHASE_TRAINING, {State.COLLECTING}),
    State.COLLECTING: (admin_pb2.PHASE_TRAINING, {State.VERIFYING, State.OPENING}),
    State.VERIFYING: (admin_pb2.PHASE_FOLDING, {State.JUDGING, State.UPDATING, State.OPENING}),
    State.JUDGING: (admin_pb2.PHASE_FOLDING, {State.UPDATING}),
    State.UPDATING: (admin_pb2.PHASE_FOLDING, {State.OPENING}),
    State.FINISHING: (admin_pb2.PHASE_SCORING, {State.FINISHED}),
    State.FINISHED: (admin_pb2.PHASE_FINISHED, set()),
}


class Training:
    def __init__(self, run: Run, requests: Requests, scoring: Scoring) -> None:
        self._run, self._scoring = run, scoring
        self.broadcasts, self.model = Broadcasts(run), GlobalModel(run)
        is_clear = run.declared.allows(Trait.OWN_UPDATE)
        self.collector = (
            Collector(run, requests) if is_clear else SecureCollector(run, requests, self.model)
        )
        gate = build.validation_gate(run.config)
        self._judge = gate and Judge(run, scoring, self.model, gate)
        self.state = State.OPENING
        self.number = run.history.committed() + 1  # the round that is open, or will be next
        self.counted = run.history.last_counted()  # each client's latest update
        self.left_out = run.history.left_out() if gate or not is_clear else []  # in the whole run
        self.cost = run.history.cost(self.number)
        self.missed: Counter[str] = Counter()  # rounds that closed without each client
        self.phase_seconds: dict[admin_pb2.Phase.ValueType, float] = {}  # the last of each
        self._records: dict[str, UpdateRecord] = {}  # of the round that is being closed
        self._pruning: Future[None] | None = None
        self._phase_began = self._costed_at = run.clock()

    @property
    def phase(self) -> admin_pb2.Phase.ValueType:
        return TRANSITIONS[self.state][0]

    def flow(self) -> Flow[None]:
        while self.state != State.FINISHED:
            following = yield from getattr(self, f"_{self.state.name.lower()}")()
            assert following in TRANSITIONS[self.state][1]
            self.cost, self._costed_at = self.cost_so_far(), self._run.clock()
            if TRANSITIONS[following][0] != self.phase:
                self.phase_seconds[self.phase] = self._costed_at - self._phase_began
                self._phase_began = self._costed_at
            self.state = following

    def cost_so_far(self) -> Cost:
        """Waiting for sites to join, and time after the last round, belong to no round."""
        if self.state in (State.ENROLLING, State.FINISHING, State.FINISHED):
            return self.cost
        return replace(self.cost, seconds=self.cost.seconds + self._run.clock() - self._costed_at)

    def _opening(self) -> Flow[State]:
        yield from ()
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
        self._run.end_at(self.number - 1)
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
            return State.OPENING
        for client in self.collector.updates.waiting_for:
            self.missed[client] += 1
            log.warning("round closed without it", extra={"round": number, "client": client})
        return State.VERIFYING

    def _verifying(self) -> Flow[State]:
        self._records = self._run.history.updates(self.number)
        if (yield from self.model.are_intact(self._records.values())):
            return State.JUDGING if self._judge else State.UPDATING
        if self.collector.may_repeat:
            return State.OPENING
        self._roll_back("an upload is damaged on disk")
        return State.UPDATING

    def _judging(self) -> Flow[State]:
        assert self._judge
        # The gate compares with the best score so far, so earlier rounds must be scored first.
        yield lambda: not self._scoring.backlog()
        self._records |= yield from self._judge.left_out(self.number, self._records, self.counted)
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
        return State.OPENING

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
