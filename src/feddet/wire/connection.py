"""A member's channel to the aggregator, with transfers that resume from their offset."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import safetensors.numpy
from cryptography import x509
from google.protobuf.message import Message

from feddet import logs
from feddet.config.architecture import Architecture
from feddet.config.model import Config
from feddet.errors import FeddetError
from feddet.federation.build import require_workable
from feddet.runs.manifest import RunDescription
from feddet.tensors.schema import Schema, Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.v1.federation_pb2_grpc import FederationServiceStub
from feddet.wire import certificates
from feddet.wire.addresses import DEFAULT_PORT, Address
from feddet.wire.home import Home
from feddet.wire.retries import always, retrying
from feddet.wire.transport import CHUNK_BYTES, channel_arguments

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 60  # for calls that move no tensors
_PULL_TRIES = 3
_LEAST_BETWEEN_RENEWALS_S = 3600


class Connection:
    def __init__(self, home: Home, address: str | None = None) -> None:
        self.home = home
        self.membership = home.membership()
        self.name = self.membership.name
        self.address = Address.parse(
            address or self.membership.address or f"127.0.0.1:{DEFAULT_PORT}"
        )
        self._renew_after = 0.0
        self._open()

    def close(self) -> None:
        self.channel.close()

    def open_async_channel(self) -> grpc.aio.Channel:
        """A second channel, for the running event loop. The caller closes it."""
        return grpc.aio.secure_channel(*self._how_to_dial)

    def is_due_for_renewal(self) -> bool:
        # Not again at once, or a clock that is months fast would renew for ever.
        return time.monotonic() > self._renew_after and self._identity.is_due_for_renewal()

    def renew(self) -> None:
        """Swap the key and certificate for new ones. Calls under way end on the old channel."""
        key = certificates.new_key()
        request = pb.RenewRequest(signing_request_pem=certificates.signing_request_pem(key))
        pem = self.stub.Renew(request, timeout=CALL_TIMEOUT_S).certificate_pem
        certificate = x509.load_pem_x509_certificate(pem.encode())
        self.home.write_identity(certificates.Identity(key, certificate))
        self._renew_after = time.monotonic() + _LEAST_BETWEEN_RENEWALS_S
        self._open()
        log.info("renewed the certificate", extra={"client": self.name})

    def is_run_open(self) -> bool:
        return not self.home.finished_file.exists()

    def call(self, method: str, request: Message, still_wanted: Callable[[], bool] = always) -> Any:
        """A unary call, made again for as long as the aggregator cannot be reached."""
        return retrying(
            lambda: getattr(self.stub, method)(request, timeout=CALL_TIMEOUT_S), still_wanted
        )

    def describe_run(self) -> RunDescription:
        run: pb.GetRunResponse = self.call("GetRun", pb.GetRunRequest(), self.is_run_open)
        logs.name_run(run.run_id)
        return RunDescription(
            id=run.run_id,
            config=parse_config(run.config_json),
            architecture=Architecture.model_validate_json(run.architecture_json),
            tensors=Schema.model_validate_json(run.schema_json),
            data_sha256=run.data_sha256,
        )

    def pull(self, request: pb.PullRequest, still_wanted: Callable[[], bool] = always) -> Tensors:
        for _ in range(_PULL_TRIES):
            if content := self._download(request, still_wanted):
                return safetensors.numpy.load(content)
        raise FeddetError(
            "a download keeps failing its checksum, so the aggregator's copy is damaged: restart "
            "the aggregator, which checks its files, and then start this again"
        )

    def push(
        self, header: pb.UpdateHeader, content: bytes, still_wanted: Callable[[], bool] = always
    ) -> None:
        """`header` has all but the offset."""
        arrived = pb.GetPushOffsetResponse()

        def requests(offset: int) -> Iterator[pb.PushRequest]:
            first = pb.PushRequest(header=header)
            first.header.offset = offset
            yield first
            for start in range(offset, len(content), CHUNK_BYTES):
                yield pb.PushRequest(chunk=content[start : start + CHUNK_BYTES])

        def push_the_rest() -> None:
            question = pb.GetPushOffsetRequest(round=header.round, sha256=header.sha256)
            arrived.CopyFrom(self.stub.GetPushOffset(question, timeout=CALL_TIMEOUT_S))
            if not arrived.accepted:
                self.stub.Push(requests(arrived.offset))

        retrying(push_the_rest, still_wanted, lambda: arrived.offset)

    def _download(self, request: pb.PullRequest, still_wanted: Callable[[], bool]) -> bytes | None:
        """None if it fails its checksum."""
        chunks: list[bytes] = []
        digest, sha256, request.offset = hashlib.sha256(), "", 0

        def pull_the_rest() -> None:
            nonlocal sha256
            for response in self.stub.Pull(request):
                sha256 = response.sha256 or sha256
                chunks.append(chunk := response.chunk)
                digest.update(chunk)
                request.offset += len(chunk)

        retrying(pull_the_rest, still_wanted, lambda: request.offset)
        return b"".join(chunks) if digest.hexdigest() == sha256 else None

    def _open(self) -> None:
        self._identity = self.home.identity()
        authority = self.home.authority_file.read_bytes()
        self._how_to_dial = channel_arguments(self.address, authority, self._identity)
        self.channel = grpc.secure_channel(*self._how_to_dial)
        self.stub = FederationServiceStub(self.channel)


def parse_config(config_json: str) -> Config:
    try:
        config = Config.model_validate_json(config_json)
    except ValueError as error:
        raise FeddetError("the run has settings that this feddet lacks: upgrade it") from error
    require_workable(config)  # a site does not take the aggregator's word that it is protected
    return config
