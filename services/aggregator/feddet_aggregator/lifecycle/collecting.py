"""Collecting a round's updates, each in the clear. `secure_sum.py` collects them under masks."""

import logging
from collections.abc import Callable
from functools import partial

from feddet.federation.quorum import Quorum
from feddet.runs.checkpoints import is_intact
from feddet.runs.members import Member
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Request, Requests

log = logging.getLogger(__name__)

TrainTaskFor = Callable[[Member], pb.TrainTask]


class Collector:
    may_repeat = True  # a round whose updates have all arrived can be opened again

    def __init__(self, run: Run, requests: Requests) -> None:
        self._run, self._requests = run, requests
        self.updates = Quorum(closed=True)  # of the latest request for updates

    def collect(self, number: int, invited: set[str], task_for: TrainTaskFor) -> Flow[bool]:
        """Whether the history now holds enough of the round's updates."""
        request = self._for_updates(number, b"", task_for, self._requests.quorum_of_clients())
        return self._with_reserves(request, number, invited)

    def _with_reserves(self, request: Request, number: int, invited: set[str]) -> Flow[bool]:
        reserves = partial(roster.able, self._run, number)
        is_out_of_budget = partial(roster.is_out_of_budget, self._run, number)
        return self._requests.collect(request, invited, reserves, is_out_of_budget)

    def _for_updates(
        self, number: int, attempt: bytes, task_for: TrainTaskFor, quorum: Quorum
    ) -> Request:
        """In a round that opens again, as after a restart, those acknowledged need not answer."""
        history, names = self._run.history, set(roster.names(self._run))
        for client, record in history.updates(number).items():
            path = self._run.directory.update(number, client)
            if client not in names or not is_intact(path, record.sha256):
                log.warning("dropped a revoked or damaged update", extra={"client": client})
                history.remove_update(number, client)
        self.updates, quorum.answered = quorum, set(history.updates(number))
        tag = number, attempt
        return Request(
            "update", tag, lambda m: pb.AttendResponse(train=task_for(m)), quorum, number
        )
