"""The aggregator's part in a secure sum: it relays each stage, and stores it as it closes.

Once shares have been asked for, an attempt is given up only if too few clients could ever answer.
Were a round begun again after its sum had been opened, the difference of the two sums would show
whoever was in only one.
"""

import logging
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from feddet import files
from feddet.federation.quorum import Quorum
from feddet.privacy.secure_sum import SEALED_BYTES, SEED_BYTES, are_sound
from feddet.runs.members import Member
from feddet.tensors.files import to_bytes
from feddet.v1 import privacy_pb2 as pb
from feddet.v1.federation_pb2 import AttendResponse, TrainTask
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.collecting import Collector, TrainTaskFor
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Kind, Request, Requests
from feddet_aggregator.refusals import invalid
from feddet_aggregator.store.global_model import GlobalModel, read_transcript

log = logging.getLogger(__name__)

_STAGES = {
    "keys": pb.SECURE_STAGE_ADVERTISE_KEYS,
    "sealed": pb.SECURE_STAGE_SHARE_KEYS,
    "update": pb.SECURE_STAGE_MASKED_INPUT,
    "revealed": pb.SECURE_STAGE_UNMASKING,
}


class SecureCollector(Collector):
    may_repeat = False

    def __init__(self, run: Run, requests: Requests, model: GlobalModel) -> None:
        super().__init__(run, requests)
        self._model, self._transcript, self._number = model, pb.SecureTranscript(), 0

    def collect(self, number: int, invited: set[str], task_for: TrainTaskFor) -> Flow[bool]:
        """Goes on from the last stage that was stored."""
        self._number = number
        self._transcript = known = (
            read_transcript(self._run.directory, number) or self._new_attempt()
        )
        for is_done, stage in [
            (known.keys, self._advertise_keys(invited)),
            (known.sealed, self._share_keys()),
            (known.survivors, self._masked_inputs(task_for)),
            (known.revealed, self._unmasking()),
        ]:
            if is_done:
                continue
            if not (yield from stage):
                log.warning("too few are left, so the sum begins again", extra={"round": number})
                self._new_attempt()  # now, since the budgets decide who is selected for it
                return False
            files.write(self._run.directory.transcript(number), known.SerializeToString())
        return True

    def _new_attempt(self) -> pb.SecureTranscript:
        run, number = self._run, self._number
        run.directory.transcript(number).unlink(missing_ok=True)
        for client in run.history.updates(number):
            run.history.remove_update(number, client)
        for client, budget in run.budgets.items():
            if budget.round == number:  # what it paid for is of no use in another attempt
                run.budgets.record(client, replace(budget, round=0))
        return pb.SecureTranscript(attempt=secrets.token_bytes(16))

    def _advertise_keys(self, invited: set[str]) -> Flow[bool]:
        request = self._request("keys", self._requests.quorum_of_clients())
        has_enough = yield from self._with_reserves(request, self._number, invited)
        names = sorted(request.replies)[: self._run.declared.most_clients]
        for name in names:
            self._transcript.keys[name].CopyFrom(request.replies[name].keys)
        self._transcript.threshold = self._run.config.participation.quorum or len(names)
        return has_enough

    def _share_keys(self) -> Flow[bool]:
        known, run = self._transcript, self._run
        request = self._request("sealed", self._requests.quorum_of_clients(known.threshold))
        has_enough = yield from self._ask(request, known.keys)
        sizes = {m.name: (m.examples, 1.0) for m in run.members.all() if m.name in request.replies}
        for name, share in run.algorithm.aggregator.shares(sizes).items():
            known.sealed[name].CopyFrom(request.replies[name].sealed)
            known.weights[name] = share
        return has_enough

    def _masked_inputs(self, task_for: TrainTaskFor) -> Flow[bool]:
        known, state = self._transcript, self._model.state.aggregator
        grid = to_bytes(state) if state else b""

        def masked_task_for(member: Member) -> TrainTask:
            task = task_for(member)
            task.secure.CopyFrom(self._view_of(member, "update"))
            task.secure.grid = grid
            return task

        quorum = self._requests.quorum_of_clients(known.threshold)
        request = self._for_updates(self._number, known.attempt, masked_task_for, quorum)
        has_enough = yield from self._ask(request, known.sealed)
        known.survivors.extend(sorted(quorum.answered))
        return has_enough

    def _unmasking(self) -> Flow[bool]:
        # Any threshold of them will do, so the deadline is now.
        known = self._transcript
        request = self._request("revealed", Quorum(known.threshold, self._run.clock()))
        has_enough = yield from self._ask(request, known.survivors, request.quorum.is_hopeless)
        for name, reply in request.replies.items():
            known.revealed[name].CopyFrom(reply.revealed)
        return has_enough

    def _ask(
        self, request: Request, names: Iterable[str], gives_up: Callable[[], bool] | None = None
    ) -> Flow[bool]:
        invited = set(names) & set(roster.names(self._run))
        gives_up = gives_up or partial(
            roster.should_begin_again, self._run, request.quorum, self._number
        )
        return self._requests.collect(request, invited, gives_up=gives_up)

    def _request(self, kind: Kind, quorum: Quorum) -> Request:
        def task_for(member: Member) -> AttendResponse:
            return AttendResponse(secure=self._view_of(member, kind))

        request = Request(kind, self._transcript.attempt, task_for, quorum, self._number)
        request.accept = partial(self._checked, request)
        return request

    def _view_of(self, member: Member, kind: str) -> pb.SecureTask:
        known = self._transcript
        return pb.SecureTask(
            round=self._number,
            attempt=known.attempt,
            stage=_STAGES[kind],
            threshold=known.threshold,
            keys=known.keys,
            sealed_shares={sender: s.by_client[member.name] for sender, s in known.sealed.items()},
            weight=known.weights.get(member.name, 0),
            survivors=known.survivors,
        )

    def _checked(self, request: Request, _: str, answer: pb.SecureAnswer) -> pb.SecureAnswer:
        def lengths(shares: pb.Shares) -> dict[str, int]:
            return {name: len(content) for name, content in shares.by_client.items()}

        if request.kind == "keys":
            others = (reply.keys for reply in request.replies.values())
            taken = {key for each in others for key in (each.sealing, each.masking)}
            own = answer.keys.sealing, answer.keys.masking
            is_sound = are_sound([answer.keys]) and taken.isdisjoint(own)
        elif request.kind == "sealed":
            is_sound = lengths(answer.sealed) == dict.fromkeys(self._transcript.keys, SEALED_BYTES)
        else:
            is_sound = lengths(answer.revealed) == dict.fromkeys(
                self._transcript.sealed, SEED_BYTES
            )
        if not is_sound:
            raise invalid("malformed", "expected new X25519 keys, or one share for each client")
        return answer
