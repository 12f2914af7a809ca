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
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.monitoring.status import status
from feddet_aggregator.refusals import Refusal, invalid, revoked
from feddet_aggregator.rpc.authorization import Authorizer, Context

log = logging.getLogger(__name__)

_TOKEN_LIFETIME_S = 24 * 3600


class AdminService:
    def __init__(
        self, lifecycle: Lifecycle, authorizer: Authorizer, authority: Authority, address: Address
    ) -> None:
        self._lifecycle, self._run, self._authorizer = lifecycle, lifecycle.run, authorizer
        self._authority, self._address = authority, address

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: Context
    ) -> pb.GetStatusResponse:
        async with self._authorizer.admit(context, "GetStatus", Role.ADMIN):
            return status(self._lifecycle)

    async def Invite(self, request: pb.InviteRequest, context: Context) -> pb.InviteResponse:
        async with self._authorizer.admit(context, "Invite", Role.ADMIN):
            if not re.fullmatch(NAME_PATTERN, request.name):
                detail = (
                    "a name is up to 63 lower-case letters, digits, dots, dashes or underscores"
                )
                raise invalid("malformed", detail)
            member = self._run.members.named(request.name)
            if member and (member.local or member.revoked):
                detail = f"{member.name} is local or was revoked: choose another name"
                raise Refusal(StatusCode.ALREADY_EXISTS, "name_taken", detail)

            address = self._public_address(request.address)
            invitation = Invitation(
                run_id=self._run.manifest.id,
                name=request.name,
                address=str(address),
                enrolment_address=str(address.for_enrolment),
                authority_der=self._authority.certificate.public_bytes(Encoding.DER),
                secret=secrets.token_bytes(tokens.SECRET_BYTES),
            )
            expires_at = time.time() + (request.lifetime_seconds or _TOKEN_LIFETIME_S)
            files.write(self._run.directory.listen_file, f"{self._address}\n".encode())
            self._run.members.invite(request.name, invitation.secret, expires_at)
            log.info("invited", extra={"client": request.name})
            return pb.InviteResponse(token=tokens.encode(invitation))

    async def Revoke(self, request: pb.RevokeRequest, context: Context) -> pb.RevokeResponse:
        async with self._authorizer.admit(context, "Revoke", Role.ADMIN):
            run, name = self._run, request.name
            if name in (Role.ADMIN, Role.EVALUATOR):
                raise invalid("malformed", "only clients can be revoked")
            if not self._lifecycle.revoke(name):
                advice = suggest(name, names) if (names := roster.names(run)) else "it has none"
                detail = f"the run has no client {name!r:.70}; {advice}"
                raise Refusal(StatusCode.NOT_FOUND, "unknown_name", detail)
            self._authorizer.interrupt(name, revoked(name))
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
