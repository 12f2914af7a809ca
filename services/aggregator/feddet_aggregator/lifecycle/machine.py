"""The aggregator's lifecycle: the events that move a run on, and the task that each member has.

Training and scoring are two flows, which run side by side. After each event, each is resumed for
as long as the condition that it waits for holds. Nothing else ever moves them.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from feddet.logs import printable
from feddet.runs.budgets import Budget
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Member, Role
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Request, Requests
from feddet_aggregator.lifecycle.scoring import Scoring
from feddet_aggregator.lifecycle.training import State, Training
from feddet_aggregator.lifecycle.update_headers import check_hello, may_grow
from feddet_aggregator.refusals import invalid, outdated

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def event(
    handle: Callable[Concatenate["Lifecycle", Arguments], Result],
) -> Callable[Concatenate["Lifecycle", Arguments], Result]:
    """An event either raises a Refusal and changes nothing, or moves the flows on."""

    @wraps(handle)
    def handled(self: "Lifecycle", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result = handle(self, *args, **kwargs)
        self.advance()
        return result

    return handled


class Lifecycle:
    def __init__(self, run: Run, on_change: Callable[[], None] = lambda: None) -> None:
        self.run, self._on_change = run, on_change
        self.requests = Requests(run)
        self.scoring = Scoring(run, self.requests)
        self.training = Training(run, self.requests, self.scoring)
        self.failure: Exception | None = None
        # Each flow, with the condition that it waits for.
        self._waits: dict[Flow[None], Callable[[], bool]] = dict.fromkeys(
            [self.training.flow(), self.scoring.flow()], lambda: True
        )

    @property
    def is_finished(self) -> bool:
        return self.training.state == State.FINISHED

    def task_for(self, member: Member) -> pb.AttendResponse:
        if self.is_finished:
            return pb.AttendResponse(finished=pb.Finished())
        request = self.requests.awaiting(member.name)
        return request.task_for(member) if request else pb.AttendResponse()

    def advance(self) -> None:
        """Also the event of time passing, or of a worker's job ending."""
        try:
            while not self.failure and (
                flow := next((f for f, w in self._waits.items() if w()), None)
            ):
                self._waits[flow] = next(flow, lambda: False)  # one that has ended waits for ever
        except Exception as error:
            self.failure = error
        self._on_change()

    @event
    def fail(self, error: Exception) -> None:
        """A call has found that the storage has failed."""
        self.failure = self.failure or error

    @event
    def connect(self, member: Member, hello: pb.Hello) -> Member:
        if member.role == Role.CLIENT:
            check_hello(member, hello, self.run.config, len(self.run.manifest.classes))
            told = replace(member, examples=hello.examples, class_boxes=tuple(hello.class_boxes))
            if told != member and may_grow(member, self.run.config):
                self.run.members.describe(member.name, told.examples, told.class_boxes)
            member = told
        standing = self.run.presence[member.name]
        standing.streams, standing.has_connected = standing.streams + 1, True
        standing.device = printable(hello.device, 400)
        standing.is_revoked = False  # its name may be that of an invitation that was taken back
        standing.failed_round = None  # it is given the task again
        return member

    def hear(self, name: str, message: pb.AttendRequest) -> None:
        """Progress and goodbyes come often and end no wait of the flows, so this is no event."""
        if message.HasField("goodbye"):
            self.run.presence[name].said_goodbye = True
        else:
            self.run.presence[name].progress = message.progress

    @event
    def disconnect(self, name: str) -> None:
        self.run.presence[name].streams -= 1
        self.run.presence[name].last_seen = self.run.clock()

    @event
    def report_failure(self, name: str, number: int, problem: str) -> None:
        self.run.presence[name].failed_round, self.run.presence[name].problem = number, problem

    @event
    def reply(self, name: str, kind: str, tag: object, reply: object) -> None:
        request = self._expecting(name, kind, tag)
        request.replies[name] = request.accept(name, reply)
        request.quorum.answer(name)

    def require_update(self, name: str, number: int, attempt: bytes | None = None) -> None:
        """Raises a Refusal unless that update is awaited. None stands for any attempt."""
        request, training = self.requests.awaiting(name), self.training
        if request and request.kind == "update" and number == training.number:
            if attempt is not None and request.tag != (number, attempt):
                raise outdated("late", "the secure sum has moved on to another attempt")
        elif self.run.history.update(number, name):
            raise outdated("duplicate", f"another update of yours counts in round {number}")
        elif number == training.number - 1 or (
            number == training.number and name in training.collector.updates.waiting_for
        ):
            raise outdated("late", f"round {number} closed before this update arrived")
        elif number < training.number:
            raise outdated("stale", f"round {number} is long over: this is round {training.number}")
        else:
            raise outdated("unexpected", f"you have no task in round {number}")

    @event
    def accept_update(self, client: Member, record: UpdateRecord) -> None:
        """Count an update that is awaited, and whose file is in place."""
        if record.examples != client.examples:
            self.run.members.describe(client.name, record.examples, client.class_boxes)
        self.run.history.add_update(record, self.training.cost_so_far())
        self.training.model.vouch_for(record)
        self.training.collector.updates.answer(client.name)
        self.run.presence[client.name].problem = ""

    @event
    def leave_sum(self, name: str, attempt: bytes, why: str) -> None:
        request = self.requests.awaiting(name)
        if (
            not attempt
            or not request
            or request.tag not in (attempt, (self.training.number, attempt))
        ):
            raise outdated("late", "the secure sum has moved on")
        self.run.presence[name].problem = problem = f"left the secure sum: {printable(why)}"
        log.warning("%s", problem, extra={"round": self.training.number, "client": name})
        self._withdraw(name, request)

    @event
    def leave_cohort(self, name: str, tag: object, why: str) -> None:
        request = self._expecting(name, "step", tag)
        where = {"round": self.training.number, "client": name}
        log.info("it needs a new cohort: %s", printable(why), extra=where)
        self._withdraw(name, request)

    @event
    def report_budget(self, name: str, budget: Budget) -> None:
        if not self.run.budgets.are_kept:
            raise invalid("malformed", "this run has no differential privacy")
        if not 0 <= budget.epsilon < math.inf or budget.releases < self.run.budgets[name].releases:
            raise invalid("false_count", "a spent budget is finite, and never falls")
        self.run.budgets.record(name, budget)
        if (request := self.requests.awaiting(name)) and not budget.covers(self.training.number):
            self._withdraw(name, request)

    @event
    def revoke(self, name: str) -> bool:
        """Returns whether there was such a client or invitation."""
        for request in self.requests:
            self._withdraw(name, request)
        self.run.presence[name].is_revoked = is_known = self.run.members.revoke(name)
        return is_known

    def _expecting(self, name: str, kind: str, tag: object) -> Request:
        request = self.requests.awaiting(name)
        if not request or (request.kind, request.tag) != (kind, tag):
            raise outdated("late", f"the run has moved on, and expects no such {kind} of you")
        return request

    def _withdraw(self, name: str, request: Request) -> None:
        if request.kind == "revealed" and name in request.replies:
            return  # shares that have been revealed cannot be forgotten
        if request.kind == "update":
            self.run.history.remove_update(self.training.number, name)
        request.replies.pop(name, None)
        request.quorum.withdraw(name)
