"""The calls of clients and the evaluator."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

import grpc
from cryptography.hazmat.primitives.serialization import Encoding
from grpc import StatusCode

from feddet.logs import printable
from feddet.runs.budgets import Budget
from feddet.runs.members import Member, Role
from feddet.scoring.score import RoundScores
from feddet.v1 import federation_pb2 as pb
from feddet.wire.certificates import Authority
from feddet.wire.chunks import Assembler, in_chunks
from feddet.wire.scores import confusions_from_messages, counts_from_message, score_from_message
from feddet_aggregator.refusals import Refusal, invalid
from feddet_aggregator.rpc.authorization import Authorizer, Context
from feddet_aggregator.rpc.downloads import download
from feddet_aggregator.rpc.driver import Driver
from feddet_aggregator.rpc.enrolment_service import key_of_request
from feddet_aggregator.rpc.uploads import Uploads

log = logging.getLogger(__name__)


async def _open_stream(context: Context) -> None:
    """If a stream's first write carries its metadata and is interrupted, no refusal can follow."""
    with suppress(grpc.aio.BaseError):  # the caller has gone
        await context.send_initial_metadata(())


class FederationService:
    def __init__(self, driver: Driver, authorizer: Authorizer, authority: Authority) -> None:
        self._driver, self._authorizer, self._authority = driver, authorizer, authority
        self._lifecycle, self._uploads = driver.lifecycle, Uploads(driver)
        self._run = run = driver.lifecycle.run
        self._description = pb.GetRunResponse(
            run_id=run.manifest.id,
            architecture_json=run.manifest.architecture.model_dump_json(),
            schema_json=run.manifest.tensors.model_dump_json(),
        )

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        async with self._authorizer.admit(context, "GetRun", *Role) as call:
            # A stranger could test guesses at the local labels against it.
            sha256 = self._run.manifest.data_sha256 if call.member.local else ""
            response = pb.GetRunResponse(
                data_sha256=sha256, config_json=self._run.config.model_dump_json()
            )
            response.MergeFrom(self._description)
            return response

    async def Attend(self, requests: AsyncIterator[pb.AttendRequest], context: Context) -> None:
        await _open_stream(context)
        async with self._authorizer.admit(context, "Attend", Role.CLIENT, Role.EVALUATOR) as call:
            first = await anext(requests, pb.AttendRequest())
            if not first.HasField("hello"):
                raise invalid("malformed", "the first request must be a hello")
            await self._authorizer.supersede(call, "Attend")
            member = self._lifecycle.connect(call.member, first.hello)
            log.info("connected", extra={"client": member.name})
            sender = asyncio.create_task(self._send_tasks(member, context))
            try:
                await self._hear(member.name, requests)
            finally:
                sender.cancel()
                log.info("disconnected", extra={"client": member.name})
                self._lifecycle.disconnect(member.name)

    async def Pull(self, request: pb.PullRequest, context: Context) -> None:
        await _open_stream(context)
        async with (
            self._authorizer.admit(context, "Pull", *Role) as call,
            aclosing(download(self._lifecycle, call.member, request)) as responses,
        ):
            async for response in responses:
                await context.write(response)

    async def GetPushOffset(
        self, request: pb.GetPushOffsetRequest, context: Context
    ) -> pb.GetPushOffsetResponse:
        async with self._authorizer.admit(context, "GetPushOffset", Role.CLIENT) as call:
            await self._authorizer.supersede(call, "Push")
            return await self._uploads.arrived(call.member.name, request.round, request.sha256)

    async def Push(
        self, requests: AsyncIterator[pb.PushRequest], context: Context
    ) -> pb.PushResponse:
        async with self._authorizer.admit(context, "Push", Role.CLIENT) as call:
            first = await anext(requests, pb.PushRequest())
            if not first.HasField("header"):
                raise invalid("malformed", "the first request must have the header")

            async def chunks() -> AsyncIterator[bytes]:
                yield first.chunk
                async for request in requests:
                    yield request.chunk

            await self._authorizer.supersede(call, "Push")
            try:
                await self._uploads.receive(call.member, first.header, chunks())
            except Refusal as refusal:
                if refusal.code == StatusCode.INVALID_ARGUMENT:
                    self._lifecycle.report_failure(
                        call.member.name, first.header.round, str(refusal)
                    )
                raise
            return pb.PushResponse()

    async def ReportFailure(
        self, request: pb.ReportFailureRequest, context: Context
    ) -> pb.ReportFailureResponse:
        async with self._authorizer.admit(context, "ReportFailure", Role.CLIENT) as call:
            problem = printable(request.message)
            log.error(problem, extra={"round": request.round, "client": call.member.name})
            self._lifecycle.report_failure(call.member.name, request.round, problem)
            return pb.ReportFailureResponse()

    async def SubmitCounts(
        self, request: pb.SubmitCountsRequest, context: Context
    ) -> pb.SubmitCountsResponse:
        async with self._authorizer.admit(context, "SubmitCounts", Role.CLIENT) as call:
            try:
                counts = counts_from_message(request.counts, len(self._run.manifest.classes))
                confusions = confusions_from_messages(request.confusions, counts)
            except ValueError as error:
                raise invalid("malformed", str(error)) from None
            self._lifecycle.reply(call.member.name, "counts", request.round, (counts, confusions))
            return pb.SubmitCountsResponse()

    async def SubmitScores(
        self, request: pb.SubmitScoresRequest, context: Context
    ) -> pb.SubmitScoresResponse:
        async with self._authorizer.admit(context, "SubmitScores", Role.EVALUATOR):
            classes, clients = self._run.manifest.classes, request.client_models
            try:
                scores = RoundScores(
                    global_model=score_from_message(request.global_model, classes),
                    client_models={
                        c: score_from_message(clients[c], classes) for c in sorted(clients)
                    },
                )
            except ValueError as error:
                raise invalid("malformed", str(error)) from None
            tag = request.round, request.trial
            self._lifecycle.reply(Role.EVALUATOR, "scores", tag, (scores, request.scene_png))
            return pb.SubmitScoresResponse()

    async def SubmitSecure(
        self, request: pb.SubmitSecureRequest, context: Context
    ) -> pb.SubmitSecureResponse:
        async with self._authorizer.admit(context, "SubmitSecure", Role.CLIENT) as call:
            name, answer = call.member.name, request.answer
            if answer.HasField("withdrawal"):
                self._lifecycle.leave_sum(name, request.attempt, answer.withdrawal)
            else:
                self._lifecycle.reply(
                    name, answer.WhichOneof("kind") or "", request.attempt, answer
                )
            return pb.SubmitSecureResponse()

    async def ReportBudget(
        self, request: pb.ReportBudgetRequest, context: Context
    ) -> pb.ReportBudgetResponse:
        async with self._authorizer.admit(context, "ReportBudget", Role.CLIENT) as call:
            told = request.budget
            budget = Budget(told.releases, told.epsilon, told.used_up, told.round)
            self._lifecycle.report_budget(call.member.name, budget)
            return pb.ReportBudgetResponse()

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.RenewResponse:
        async with self._authorizer.admit(context, "Renew", *Role) as call:
            member, key = call.member, key_of_request(request.signing_request_pem)
            issued = self._authority.issue(key, member.name, member.role)
            der = issued.public_bytes(Encoding.DER)
            self._run.members.renew(member, der, call.certificate_der)
            return pb.RenewResponse(certificate_pem=issued.public_bytes(Encoding.PEM).decode())

    async def _hear(self, name: str, requests: AsyncIterator[pb.AttendRequest]) -> None:
        assembler, lifecycle, steps = Assembler(), self._lifecycle, self._run.algorithm.steps
        try:
            async for part in requests:
                self._run.presence.note_activity(name)
                lifecycle.training.cost.bytes_up += len(part.chunk) + len(part.step.payload)
                if (request := assembler.whole(part)) is not None:
                    self._pass_on(name, request)
                elif assembler.size > (limit := steps.max_bytes if steps else 0):
                    raise invalid("oversized", f"a step's payload has at most {limit} bytes")
        except Refusal as refusal:
            lifecycle.report_failure(name, lifecycle.training.number, str(refusal))
            raise

    def _pass_on(self, name: str, request: pb.AttendRequest) -> None:
        lifecycle, step = self._lifecycle, request.step
        try:
            if request.HasField("ready"):
                lifecycle.reply(name, "ready", request.ready.attempt, request.ready)
            elif step.withdrawal:
                lifecycle.leave_cohort(name, (step.attempt, step.step), step.withdrawal)
            elif request.HasField("step"):
                lifecycle.reply(name, "step", (step.attempt, step.step), step)
            else:
                lifecycle.hear(name, request)
        except Refusal as refusal:
            if refusal.code != StatusCode.FAILED_PRECONDITION:  # a late answer ends no stream
                raise

    async def _send_tasks(self, member: Member, context: Context) -> None:
        with suppress(grpc.aio.BaseError):  # the stream has broken, and its reader will end too
            async for task in self._driver.tasks_of(member):
                for part in in_chunks(task):
                    await context.write(part)
                self._lifecycle.training.cost.bytes_down += len(task.step.payload)
