"""Which failures are worth another try, and how long to wait before it."""

import logging
import random
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

import grpc
from grpc import StatusCode

from feddet.errors import FeddetError
from feddet.logs import printable

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_FIRST_WAIT_S = 0.05
_LONGEST_WAIT_S = 5.0
_QUIET_TRIES = 5  # a restart of the aggregator is not worth a warning
_TOO_LARGE = "message larger than max"  # gRPC's words; its code is that of a passing overload
_FINAL = {
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.ALREADY_EXISTS,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNIMPLEMENTED,
}


class Refused(FeddetError):
    """The aggregator will not take this call, however often it is made."""

    def __init__(self, error: grpc.RpcError) -> None:
        super().__init__(f"the aggregator refused: {printable(error.details() or '')}")
        self.reason = (error.details() or "").partition(":")[0]


class Outdated(Exception):
    """The run has moved on from the task that this work was for."""


def always() -> bool:
    return True


class Backoff:
    def __init__(self) -> None:
        self._failures, self._tried_at = 0, time.monotonic()

    def seconds_after(self, error: grpc.RpcError, *, progressed: bool = False) -> float:
        """How long to wait before the next try. Raises Refused or Outdated if there is none."""
        details = error.details() or ""
        if error.code() in _FINAL or _TOO_LARGE in details:
            raise Refused(error) from None
        if error.code() == StatusCode.FAILED_PRECONDITION:
            raise Outdated(printable(details)) from None
        # A call that lasted, or moved a transfer on, was working: the backoff starts again.
        lasted = time.monotonic() - self._tried_at > _LONGEST_WAIT_S
        self._failures = 1 if lasted or progressed else self._failures + 1
        if self._failures % 12 == _QUIET_TRIES:
            log.warning(
                "still trying the aggregator: %s", _wrong_clock(details) or printable(details)
            )
        wait_s: float = min(_FIRST_WAIT_S * 2 ** min(self._failures, 10), _LONGEST_WAIT_S)
        wait_s *= random.uniform(0.5, 1)  # spread out a fleet's return
        self._tried_at = time.monotonic() + wait_s
        return wait_s


def _wrong_clock(details: str) -> str | None:
    """The aggregator's certificate is valid from a day before it started, and for ten years."""
    if not re.search("certificate (is not yet valid|has expired)", details):
        return None
    return (
        f"its certificate is not valid at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC, so this "
        "machine's clock or the aggregator's is wrong: set it right"
    )


def retrying(
    call: Callable[[], Result],
    still_wanted: Callable[[], bool] = always,
    offset: Callable[[], int] = lambda: 0,
) -> Result:
    """Make `call` until it succeeds, is refused, or is no longer wanted."""
    backoff = Backoff()
    while still_wanted():
        offset_before = offset()
        try:
            return call()
        except grpc.RpcError as error:
            time.sleep(backoff.seconds_after(error, progressed=offset() > offset_before))
    raise Outdated("the task was withdrawn")


def once(call: Callable[[], Result], address: object) -> Result:
    """Make `call` for a person who is waiting for the answer."""
    try:
        return call()
    except grpc.RpcError as error:
        if error.code() in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED):
            if clock := _wrong_clock(error.details() or ""):
                raise FeddetError(f"cannot trust the aggregator at {address}: {clock}") from None
            raise FeddetError(
                f"no aggregator of this run answers at {address}: is it running, and is the port "
                f"open? ({printable(error.details() or '', 200)})"
            ) from None
        raise Refused(error) from None
