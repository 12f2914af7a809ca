"""Asking some members for one reply each, and waiting for a quorum of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from feddet.federation.quorum import Quorum
from feddet.runs.members import Member
from feddet.v1.federation_pb2 import AttendResponse
from feddet_aggregator.lifecycle.context import Flow, Run

# The last three are the fields of a SecureAnswer.
Kind = Literal["update", "counts", "scores", "ready", "step", "keys", "sealed", "revealed"]


@dataclass(eq=False)
class Request:
    kind: Kind  # of the reply
    tag: object  # which a reply must quote: its round, trial or attempt
    task_for: Callable[[Member], AttendResponse]
    quorum: Quorum = field(default_factory=Quorum)
    round: int | None = None  # a client that has failed in this round will not reply
    # From a member's name and its reply to what is kept of that. It may raise a Refusal.
    accept: Callable[[str, Any], Any] = lambda _, reply: reply
    replies: dict[str, Any] = field(default_factory=dict)
    opened_at: float = 0.0


class Requests(list[Request]):
    """Those that are open. No member is ever awaited by two."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def awaiting(self, name: str) -> Request | None:
        return next((each for each in self if each.quorum.expects(name)), None)

    def quorum_of_clients(self, needed: int | None = None) -> Quorum:
        deadline_s = self._run.config.participation.deadline_s
        deadline = self._run.clock() + deadline_s if deadline_s else None
        return Quorum(needed or self._run.declared.fewest_clients, deadline)

    def collect(
        self,
        request: Request,
        invited: Iterable[str],
        reserves: Callable[[], Iterable[str]] = list,
        gives_up: Callable[[], bool] = lambda: False,
    ) -> Flow[bool]:
        """Whether enough replied. If those invited prove too few, the reserves are asked."""
        run, quorum = self._run, request.quorum

        def is_closed() -> bool:
            now, may_skip = run.clock(), quorum.waiting_for if quorum.deadline else ()
            absent = run.presence.not_awaited(may_skip, request.round)
            if quorum.is_short(now, absent):
                quorum.invite(reserves())
            quorum.closed = quorum.close_if_ready(now, absent) or gives_up()
            return quorum.closed

        request.opened_at = run.clock()
        quorum.invite(invited)
        self.append(request)
        yield is_closed
        self.remove(request)
        if quorum.deadline and request.opened_at < quorum.deadline <= run.clock():
            for name in quorum.waiting_for:
                run.presence[name].is_unresponsive = True
        return quorum.has_enough()
