"""Why a call is refused. The lifecycle raises these, and the services send them."""

from grpc import StatusCode

from feddet.logs import printable


class Refusal(Exception):
    def __init__(self, code: StatusCode, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {printable(detail)}")
        self.code = code
        self.reason = reason  # a fixed word, since it becomes a metric's label


def invalid(reason: str, detail: str) -> Refusal:
    return Refusal(StatusCode.INVALID_ARGUMENT, reason, detail)


def forbidden(reason: str, detail: str) -> Refusal:
    return Refusal(StatusCode.PERMISSION_DENIED, reason, detail)


def outdated(reason: str, detail: str) -> Refusal:
    """The caller should drop this task and carry on."""
    return Refusal(StatusCode.FAILED_PRECONDITION, reason, detail)


def revoked(name: str) -> Refusal:
    return forbidden("revoked", f"{name} has been revoked from this run")
