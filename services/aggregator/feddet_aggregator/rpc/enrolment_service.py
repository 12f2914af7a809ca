"""The calls of a site that has a token and no certificate yet."""

import logging
import time
from collections import Counter

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from grpc import StatusCode

from feddet.runs.members import Role, StoredInvitation
from feddet.v1 import enrolment_pb2 as pb
from feddet.wire.certificates import Authority, PublicKey, requested_key
from feddet_aggregator.lifecycle.context import Run
from feddet_aggregator.refusals import Refusal, forbidden, invalid
from feddet_aggregator.rpc.authorization import Authorizer, Context

log = logging.getLogger(__name__)

MAX_BAD_TOKENS_PER_MINUTE = 10  # from one host


def key_of_request(signing_request_pem: str) -> PublicKey:
    try:
        return requested_key(signing_request_pem)
    except ValueError as error:
        raise invalid("malformed", f"not a usable signing request: {error}") from None


class EnrolmentService:
    def __init__(self, run: Run, authorizer: Authorizer, authority: Authority) -> None:
        self._run, self._authorizer, self._authority = run, authorizer, authority
        self._bad_tokens: Counter[str] = Counter()
        self._minute_started = time.monotonic()

    async def Preview(self, request: pb.PreviewRequest, context: Context) -> pb.PreviewResponse:
        async with self._authorizer.answering(context, "Preview"):
            self._require_usable(self._invitation(request.secret, context))
            config_json = self._run.config.model_dump_json()
            return pb.PreviewResponse(config_json=config_json, unix_time_s=time.time())

    async def Enrol(self, request: pb.EnrolRequest, context: Context) -> pb.EnrolResponse:
        async with self._authorizer.answering(context, "Enrol"):
            invitation = self._invitation(request.secret, context)
            key = key_of_request(request.signing_request_pem)
            pem = invitation.certificate_pem
            if pem and x509.load_pem_x509_certificate(pem.encode()).public_key() == key:
                return pb.EnrolResponse(certificate_pem=pem)  # the first answer was lost
            self._require_usable(invitation)
            issued = self._authority.issue(key, invitation.name, Role.CLIENT)
            pem = issued.public_bytes(Encoding.PEM).decode()
            self._run.members.enrol(invitation.name, issued.public_bytes(Encoding.DER), pem)
            self._authorizer.interrupt(
                invitation.name, forbidden("replaced", "this name enrolled again")
            )
            log.info("enrolled from %s", context.peer(), extra={"client": invitation.name})
            return pb.EnrolResponse(certificate_pem=pem)

    def _invitation(self, secret: bytes, context: Context) -> StoredInvitation:
        if time.monotonic() - self._minute_started > 60:
            self._bad_tokens, self._minute_started = Counter(), time.monotonic()
        host = context.peer().rpartition(":")[0]
        if self._bad_tokens[host] >= MAX_BAD_TOKENS_PER_MINUTE:
            detail = "too many unknown tokens from this host: wait a minute"
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, "too_many_attempts", detail)
        if invitation := self._run.members.invitation(secret):
            return invitation
        self._bad_tokens[host] += 1
        raise forbidden("unknown_token", "this token is wrong, replaced or revoked")

    def _require_usable(self, invitation: StoredInvitation) -> None:
        advice = f"ask for a new one from `feddet invite {invitation.name}`"
        if invitation.certificate_pem:
            raise forbidden("used_token", f"this token has been used: {advice}")
        if invitation.expires_at < time.time():
            raise forbidden("expired_token", f"this token has expired: {advice}")
