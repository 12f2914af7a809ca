"""What a check finds, and the checks of the disk and of the way to the aggregator."""

import shutil
import socket
import ssl
import tempfile
import time
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from feddet import files
from feddet.errors import FeddetError
from feddet.v1.enrolment_pb2 import Invitation, PreviewRequest
from feddet.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from feddet.wire.addresses import Address
from feddet.wire.retries import Refused, once
from feddet.wire.transport import open_channel

_CACHED_IMAGE_BYTES = 640 * 480 * 3
_LEAST_FREE_BYTES = 2 << 30
_TIMEOUT_S = 10
_NOTICEABLE_SKEW_S = 60


class Finding(BaseModel):
    check: str
    verdict: Literal["ok", "warning", "failed"] = "ok"
    detail: str


def disk() -> Finding:
    try:
        with tempfile.TemporaryFile(dir=(cache := files.cache_directory())):
            free = shutil.disk_usage(cache).free
    except OSError as error:
        detail = f"cannot write the cache ({error}): set FEDDET_CACHE to another folder"
        return Finding(check="disk", verdict="failed", detail=detail)
    room = f"room for about {free // _CACHED_IMAGE_BYTES:,} decoded images"
    return Finding(
        check="disk",
        verdict="ok" if free >= _LEAST_FREE_BYTES else "warning",
        detail=f"{free / 1e9:,.1f} GB free in {cache}, {room}",
    )


def aggregator(invitation: Invitation, address: Address) -> Iterator[Finding]:
    """This leaves the invitation unused."""
    authority_pem = ssl.DER_cert_to_PEM_cert(invitation.authority_der).encode()
    question = PreviewRequest(secret=invitation.secret)
    with open_channel(address.for_enrolment, authority_pem, identity=None) as channel:
        preview = EnrolmentServiceStub(channel).Preview
        try:
            answer = once(lambda: preview(question, timeout=_TIMEOUT_S), address.for_enrolment)
        except Refused as refusal:  # which only this run's aggregator can have sent
            is_fine = refusal.reason == "used_token"
            detail = "it has been used" if is_fine else str(refusal)
            yield Finding(check="token", verdict="warning" if is_fine else "failed", detail=detail)
        except FeddetError as error:
            yield Finding(check="aggregator", verdict="failed", detail=str(error))
            return
        else:
            yield Finding(check="token", detail=f"unused, for the site {invitation.name}")
            yield _clock(time.time() - answer.unix_time_s)
    yield _members_port(address)


def _clock(ahead_s: float) -> Finding:
    if abs(ahead_s) < _NOTICEABLE_SKEW_S:
        return Finding(check="clock", detail="within a minute of the aggregator's")
    way = "ahead of" if ahead_s > 0 else "behind"
    detail = f"{abs(ahead_s) / 60:,.0f} minutes {way} the aggregator's: set one of them right"
    return Finding(check="clock", verdict="warning", detail=detail)


def _members_port(address: Address) -> Finding:
    """Only a connection is tried, since this port answers nobody who lacks a certificate."""
    started = time.monotonic()
    try:
        socket.create_connection((address.host, address.port), _TIMEOUT_S).close()
    except OSError as error:
        detail = f"enrolment answers, but {address} does not ({error}): open that port too"
        return Finding(check="aggregator", verdict="failed", detail=detail)
    taken_ms = 1000 * (time.monotonic() - started)
    return Finding(check="aggregator", detail=f"{address} is reached in {taken_ms:.0f} ms")
