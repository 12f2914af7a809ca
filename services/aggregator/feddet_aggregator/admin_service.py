"""The calls of whoever runs the federation."""

import logging
import re
import secrets
import socket
import time

from cryptography.hazmat.primitives.serialization import Encoding
from grpc import StatusCode

from feddet import files
from feddet.errors import FeddetError, suggest
from feddet.runs.members import NAME_PATTERN, Role
from feddet.v1 import admin_pb2 as pb
from feddet.v1.enrolment_pb2 import Invitation
from feddet.wire import tokens
from feddet.wire.addresses import Address
from feddet.wire.certificates import Authority
from feddet_aggregator.canvass import roster_names
from feddet_aggregator.gate import Context, Gate, Refusal, invalid, revoked
from feddet_aggregator.rounds import Rounds
from feddet_aggregator.scores import Scores
from feddet_aggregator.state import RunState
from feddet_aggregator.status import status

log = logging.getLogger(__name__)

_TOKEN_LIFETIME_S = 24 * 3600


class AdminService:
    def __init__(
        self,
        state: RunState,
        gate: Gate,
        authority: Authority,
        rounds: Rounds,
        scores: Scores,
        address: Address,
    ) -> None:
        self._state, self._gate, self._authority = state, gate, authority
        self._rounds, self._scores = rounds, scores
        self._address = address

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: Context
    ) -> pb.GetStatusResponse:
        async with self._gate.admit(context, "GetStatus", Role.ADMIN):
            return status(self._state, self._rounds, self._scores)

    async def Invite(self, request: pb.InviteRequest, context: Context) -> pb.InviteResponse:
        async with self._gate.admit(context, "Invite", Role.ADMIN):
            if not re.fullmatch(NAME_PATTERN, request.name):
                detail = (
                    "a name is up to 63 lower-case letters, digits, dots, dashes or underscores"
                )
                raise invalid("malformed", detail)
            member = self._state.members.named(request.name)
            if member and (member.local or member.revoked):
                detail = f"{member.name} is local or was revoked: choose another name"
                raise Refusal(StatusCode.ALREADY_EXISTS, "name_taken", detail)

            address = self._public_address(request.address)
            invitation = Invitation(
                run_id=self._state.manifest.id,
                name=request.name,
                address=str(address),
                enrolment_address=str(address.for_enrolment),
                authority_der=self._authority.certificate.public_bytes(Encoding.DER),
                secret=secrets.token_bytes(tokens.SECRET_BYTES),
            )
            expires_at = time.time() + (request.lifetime_seconds or _TOKEN_LIFETIME_S)
            files.write(self._state.directory.listen_file, f"{self._address}\n".encode())
            self._state.members.invite(request.name, invitation.secret, expires_at)
            log.info("invited", extra={"client": request.name})
            return pb.InviteResponse(token=tokens.encode(invitation))

    async def Revoke(self, request: pb.RevokeRequest, context: Context) -> pb.RevokeResponse:
        async with self._gate.admit(context, "Revoke", Role.ADMIN):
            state, name = self._state, request.name
            if name in (Role.ADMIN, Role.EVALUATOR):
                raise invalid("malformed", "only clients can be revoked")
            if not state.members.revoke(name):
                advice = suggest(name, names) if (names := roster_names(state)) else "it has none"
                detail = f"the run has no client {name!r:.70}; {advice}"
                raise Refusal(StatusCode.NOT_FOUND, "unknown_name", detail)
            self._gate.interrupt(name, revoked(name))
            self._scores.gathering.withdraw(name)
            self._rounds.withdraw(name)
            log.warning("revoked", extra={"client": name})
            return pb.RevokeResponse()

    def _public_address(self, requested: str) -> Address:
        listens_everywhere = self._address != self._address.from_this_machine
        host = socket.gethostname() if listens_everywhere else self._address.host
        try:
            return Address.parse(
                requested or str(Address(host, self._address.port)), self._address.port
            )
        except FeddetError as error:
            raise invalid("malformed", str(error)) from None
