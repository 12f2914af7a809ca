"""Every call passes here: who is calling, whether it may, and how a refusal is recorded."""

import asyncio
import logging
import sqlite3
import ssl
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc
from grpc import StatusCode

from feddet.errors import FeddetError
from feddet.runs.members import Member, Role
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.refusals import Refusal, forbidden, revoked

log = logging.getLogger(__name__)

MAX_CALLS_PER_MEMBER = 8

Context = grpc.aio.ServicerContext[Any, Any]


@dataclass(eq=False)
class Call:
    member: Member
    certificate_der: bytes
    method: str
    timer: asyncio.Timeout
    interruption: Refusal | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Authorizer:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle, self._run = lifecycle, lifecycle.run
        self._open: defaultdict[str, set[Call]] = defaultdict(set)
        self.refusals: Counter[tuple[str, str, str]] = Counter()  # by (method, member, reason)

    @asynccontextmanager
    async def admit(self, context: Context, method: str, *roles: Role) -> AsyncIterator[Call]:
        """For a member with one of `roles`. Revocation is looked up on every call."""
        der = ssl.PEM_cert_to_DER_cert(next(iter(context.auth_context()["x509_pem_cert"])).decode())
        member = self._run.members.holder_of(der)
        async with self.answering(context, method, member.name if member else ""):
            if member is None:
                detail = "this run did not issue that certificate, or has replaced it"
                raise Refusal(StatusCode.UNAUTHENTICATED, "unknown_certificate", detail)
            if member.revoked:
                raise revoked(member.name)
            if member.role not in roles:
                raise forbidden("wrong_role", f"the {member.role} role may not call {method}")
            if len(self._open[member.name]) >= MAX_CALLS_PER_MEMBER:
                detail = f"a member may have {MAX_CALLS_PER_MEMBER} calls open"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, "too_many_calls", detail)

            self._run.presence.note_activity(member.name)
            call = Call(member, der, method, asyncio.timeout(None))
            self._open[member.name].add(call)
            try:
                async with call.timer:
                    yield call
            except TimeoutError as error:
                raise call.interruption or error from None
            finally:
                self._open[member.name].remove(call)
                call.ended.set()

    @asynccontextmanager
    async def answering(self, context: Context, method: str, name: str = "") -> AsyncIterator[None]:
        """Log, count and send any refusal. `name` is empty for a caller that is not a member."""
        try:
            yield
        except Refusal as refusal:
            self.refusals[method, name, refusal.reason] += 1
            extra = {"client": name, "reason": refusal.reason}
            log.warning("refused %s from %s: %s", method, context.peer(), refusal, extra=extra)
            await context.abort(refusal.code, str(refusal))
        except (OSError, sqlite3.Error, FeddetError) as error:
            self._lifecycle.fail(error)
            await context.abort(StatusCode.UNAVAILABLE, "storage: the aggregator is stopping")

    def interrupt(self, name: str, refusal: Refusal) -> None:
        """End all of a member's open calls."""
        for call in self._open[name]:
            self._end(call, refusal)

    async def supersede(self, newer: Call, method: str) -> None:
        """End the member's older calls of `method`, whose connection may be silently dead."""
        older = [c for c in self._open[newer.member.name] if c.method == method and c is not newer]
        for call in older:
            self._end(call, Refusal(StatusCode.ABORTED, "superseded", "a newer call took over"))
        for call in older:
            await call.ended.wait()

    def _end(self, call: Call, refusal: Refusal) -> None:
        if call.interruption is None:
            call.interruption = refusal
            call.timer.reschedule(0)
