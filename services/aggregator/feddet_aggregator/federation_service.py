"""The calls of clients and the evaluator."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

import grpc
from cryptography.hazmat.primitives.serialization import Encoding
from grpc import StatusCode

from feddet.logs import printable
from feddet.runs.budgets import Budget
from feddet.runs.members import Member, Role
from feddet.scoring.score import RoundScores
from feddet.v1 import admin_pb2
from feddet.v1 import federation_pb2 as pb
from feddet.wire.certificates import Authority
from feddet.wire.scores import confusions_from_messages, counts_from_message, score_from_message
from feddet_aggregator.claims import may_grow
from feddet_aggregator.downloads import download
from feddet_aggregator.enrolment_service import key_of_request
from feddet_aggregator.gate import Context, Gate, Refusal, invalid
from feddet_aggregator.presence import Attendee
from feddet_aggregator.rounds import Rounds
from feddet_aggregator.scores import Scores
from feddet_aggregator.state import RunState
from feddet_aggregator.uploads import Uploads

log = logging.getLogger(__name__)


class FederationService:
    def __init__(
        self, state: RunState, gate: Gate, authority: Authority, rounds: Rounds, scores: Scores
    ) -> None:
        self._state, self._gate, self._authority = state, gate, authority
        self._rounds, self._scores = rounds, scores
        self._uploads = Uploads(state, rounds)
        self._description = pb.GetRunResponse(
            run_id=state.manifest.id,
            config_json=state.config.model_dump_json(),
            architecture_json=state.manifest.architecture.model_dump_json(),
            schema_json=state.manifest.tensors.model_dump_json(),
        )

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        async with self._gate.admit(context, "GetRun", *Role) as call:
            # A stranger could test guesses at the local labels against it.
            sha256 = self._state.manifest.data_sha256 if call.member.local else ""
            response = pb.GetRunResponse(data_sha256=sha256)
            response.MergeFrom(self._description)
            return response

    async def Attend(self, requests: AsyncIterator[pb.AttendRequest], context: Context) -> None:
        async with self._gate.admit(context, "Attend", Role.CLIENT, Role.EVALUATOR) as call:
            first = await anext(requests, pb.AttendRequest())
            if not first.HasField("hello"):
                raise invalid("malformed", "the first request must be a hello")
            member = self._greet(call.member, first.hello)
            await self._gate.supersede(call, "Attend")
            log.info("connected", extra={"client": member.name})
            with self._state.presence.attending(member.name) as attendee:
                attendee.device = printable(first.hello.device, 100)
                self._state.announce_change()
                sender = asyncio.create_task(self._send_tasks(member, attendee, context))
                try:
                    async for request in requests:
                        if request.HasField("goodbye"):
                            attendee.said_goodbye = True
                        else:
                            attendee.progress = request.progress
                            attendee.note_activity()
                finally:
                    sender.cancel()
                    log.info("disconnected", extra={"client": member.name})
                    self._state.announce_change()

    async def Pull(self, request: pb.PullRequest, context: Context) -> None:
        async with (
            self._gate.admit(context, "Pull", *Role) as call,
            aclosing(download(self._state, self._rounds, call.member, request)) as responses,
        ):
            async for response in responses:
                await context.write(response)

    async def GetPushOffset(
        self, request: pb.GetPushOffsetRequest, context: Context
    ) -> pb.GetPushOffsetResponse:
        async with self._gate.admit(context, "GetPushOffset", Role.CLIENT) as call:
            await self._gate.supersede(call, "Push")
            return await self._uploads.arrived(call.member.name, request.round, request.sha256)

    async def Push(
        self, requests: AsyncIterator[pb.PushRequest], context: Context
    ) -> pb.PushResponse:
        async with self._gate.admit(context, "Push", Role.CLIENT) as call:
            first = await anext(requests, pb.PushRequest())
            if not first.HasField("header"):
                raise invalid("malformed", "the first request must have the header")

            async def chunks() -> AsyncIterator[bytes]:
                yield first.chunk
                async for request in requests:
                    yield request.chunk

            await self._gate.supersede(call, "Push")
            try:
                await self._uploads.receive(call.member, first.header, chunks())
            except Refusal as refusal:
                if refusal.code == StatusCode.INVALID_ARGUMENT:
                    self._note_failure(call.member, first.header.round, str(refusal))
                raise
            return pb.PushResponse()

    async def ReportFailure(
        self, request: pb.ReportFailureRequest, context: Context
    ) -> pb.ReportFailureResponse:
        async with self._gate.admit(context, "ReportFailure", Role.CLIENT) as call:
            problem = printable(request.message)
            log.error(problem, extra={"round": request.round, "client": call.member.name})
            self._note_failure(call.member, request.round, problem)
            return pb.ReportFailureResponse()

    async def SubmitCounts(
        self, request: pb.SubmitCountsRequest, context: Context
    ) -> pb.SubmitCountsResponse:
        async with self._gate.admit(context, "SubmitCounts", Role.CLIENT) as call:
            try:
                counts = counts_from_message(request.counts, len(self._state.manifest.classes))
                confusions = confusions_from_messages(request.confusions, counts)
            except ValueError as error:
                raise invalid("malformed", str(error)) from None
            self._scores.accept_counts(call.member.name, request.round, counts, confusions)
            return pb.SubmitCountsResponse()

    async def SubmitScores(
        self, request: pb.SubmitScoresRequest, context: Context
    ) -> pb.SubmitScoresResponse:
        async with self._gate.admit(context, "SubmitScores", Role.EVALUATOR):
            classes, clients = self._state.manifest.classes, request.client_models
            try:
                scores = RoundScores(
                    global_model=score_from_message(request.global_model, classes),
                    client_models={
                        c: score_from_message(clients[c], classes) for c in sorted(clients)
                    },
                )
            except ValueError as error:
                raise invalid("malformed", str(error)) from None
            if request.trial:
                self._rounds.trials.accept(request.trial, scores)
            else:
                self._scores.accept_scores(request.round, scores, request.scene_png)
            return pb.SubmitScoresResponse()

    async def SubmitSecure(
        self, request: pb.SubmitSecureRequest, context: Context
    ) -> pb.SubmitSecureResponse:
        async with self._gate.admit(context, "SubmitSecure", Role.CLIENT) as call:
            name, secure = call.member.name, self._rounds.secure
            if not self._state.config.privacy.is_secure:
                raise invalid("malformed", "this run has no secure aggregation")
            secure.require_current(request.attempt)
            if not request.answer.HasField("withdrawal"):
                secure.accept(name, request.answer)
            elif name in self._rounds.waiting_for():
                secure.note_withdrawal(name, request.answer.withdrawal)
                self._rounds.withdraw(name)
            return pb.SubmitSecureResponse()

    async def ReportBudget(
        self, request: pb.ReportBudgetRequest, context: Context
    ) -> pb.ReportBudgetResponse:
        async with self._gate.admit(context, "ReportBudget", Role.CLIENT) as call:
            state, name, told = self._state, call.member.name, request.budget
            if not state.config.privacy.is_differential:
                raise invalid("malformed", "this run has no differential privacy")
            if not 0 <= told.epsilon < math.inf or told.releases < state.budgets[name].releases:
                raise invalid("false_count", "a spent budget is finite, and never falls")
            state.budgets.record(
                name, Budget(told.releases, told.epsilon, told.used_up, told.round)
            )
            is_awaited = name in self._rounds.waiting_for()
            if is_awaited and not state.budgets[name].covers(self._rounds.number):
                self._rounds.withdraw(name)
            return pb.ReportBudgetResponse()

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.RenewResponse:
        async with self._gate.admit(context, "Renew", *Role) as call:
            member, key = call.member, key_of_request(request.signing_request_pem)
            issued = self._authority.issue(key, member.name, member.role)
            der = issued.public_bytes(Encoding.DER)
            self._state.members.renew(member, der, call.certificate_der)
            return pb.RenewResponse(certificate_pem=issued.public_bytes(Encoding.PEM).decode())

    def _greet(self, member: Member, hello: pb.Hello) -> Member:
        if member.role == Role.EVALUATOR:
            return member
        most = self._state.config.participation.max_examples
        if not 0 < hello.examples <= most:
            raise invalid("false_count", f"a client needs 1 to {most} images, not {hello.examples}")
        if len(hello.class_boxes) not in (0, len(self._state.manifest.classes)):
            raise invalid("malformed", "class_boxes must have one count for each class")
        grows = may_grow(member, self._state.config)
        if not grows and hello.examples != member.examples:
            raise invalid(
                "false_count",
                f"{member.name} finds {hello.examples} images, but the run was set up with "
                f"{member.examples}: give it the same data",
            )
        known = (member.examples, list(member.class_boxes))
        if grows and known != (hello.examples, list(hello.class_boxes)):
            self._state.members.describe(member.name, hello.examples, hello.class_boxes)
        return replace(member, examples=hello.examples)

    async def _send_tasks(self, member: Member, attendee: Attendee, context: Context) -> None:
        sent = None
        while True:
            attendee.has_news.clear()
            if (task := self._task_for(member)) != sent:
                attendee.task_given_at = time.monotonic()
                try:
                    await context.write(sent := task)
                except grpc.aio.BaseError:  # the stream has broken, and its reader will end too
                    return
            await attendee.has_news.wait()

    def _task_for(self, member: Member) -> pb.AttendResponse:
        if self._rounds.phase == admin_pb2.PHASE_FINISHED:
            return pb.AttendResponse(finished=pb.Finished())
        if score := self._scores.task_for(member.name) or self._rounds.trials.task_for(member.name):
            return pb.AttendResponse(score=score)
        if secure := self._rounds.secure.task_for(member.name):
            return pb.AttendResponse(secure=secure)
        return pb.AttendResponse(train=self._rounds.task_for(member))

    def _note_failure(self, client: Member, round_number: int, problem: str) -> None:
        self._state.presence.note_failure(client.name, round_number, problem)
        self._state.announce_change()
