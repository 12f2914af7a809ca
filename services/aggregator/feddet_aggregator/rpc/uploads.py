"""Spools an update to disk, checks it, and only then lets it count."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

from grpc import StatusCode

from feddet import files
from feddet.federation.stage import BadUpdate
from feddet.runs.members import Member
from feddet.tensors.files import TensorFile
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle.update_headers import check_header, record_of
from feddet_aggregator.refusals import Refusal, forbidden, invalid
from feddet_aggregator.rpc.driver import Driver


class Uploads:
    """Each client has at most one upload, which the caller ensures by ending its older calls."""

    def __init__(self, driver: Driver) -> None:
        self._workers, self._lifecycle = driver.workers, driver.lifecycle
        self._run, self._training = driver.lifecycle.run, driver.lifecycle.training
        self._settling: dict[str, asyncio.Task[Refusal | None]] = {}
        # An upload that a restart interrupted is resumed too.
        self._partial = {
            p.name.partition("@")[0]: p for p in self._run.directory.spool.glob("*@upload-*")
        }

    async def arrived(self, client: str, number: int, sha256: str) -> pb.GetPushOffsetResponse:
        if not re.fullmatch("[0-9a-f]{64}", sha256):
            raise invalid("malformed", "sha256 must be 64 lower-case hexadecimal digits")
        if settling := self._settling.get(client):
            await asyncio.wait([settling])
        record = self._run.history.update(number, client)
        if record and record.sha256 == sha256:
            return pb.GetPushOffsetResponse(accepted=True)
        self._lifecycle.require_update(client, number)
        path = self._spool(client, sha256)
        return pb.GetPushOffsetResponse(offset=path.stat().st_size if path.exists() else 0)

    async def receive(
        self, client: Member, header: pb.UpdateHeader, chunks: AsyncIterator[bytes]
    ) -> None:
        if header.client != client.name:
            raise forbidden("wrong_name", f"{client.name} may not push as {header.client!r:.70}")
        arrived = await self.arrived(client.name, header.round, header.sha256)
        if arrived.accepted:
            return
        self._require_expected(header)
        check_header(client, header, self._run.config)
        if header.size > (limit := self._training.model.check.max_bytes):
            raise invalid("oversized", f"it has {header.size} bytes, and the limit is {limit}")
        if header.offset > arrived.offset:
            detail = f"only {arrived.offset} bytes have arrived"
            raise Refusal(StatusCode.OUT_OF_RANGE, "wrong_offset", detail)

        path = self._spool(client.name, header.sha256)
        if (abandoned := self._partial.get(client.name, path)) != path:
            abandoned.unlink(missing_ok=True)
        self._partial[client.name] = path
        sha256 = await self._write(path, header, chunks)

        # A task of its own, so that a link that drops now does not waste the whole upload.
        self._settling[client.name] = asyncio.create_task(
            self._settle(client, header, path, sha256)
        )
        if refusal := await asyncio.shield(self._settling[client.name]):
            raise refusal

    def _require_expected(self, header: pb.UpdateHeader) -> None:
        self._lifecycle.require_update(header.client, header.round, header.attempt)

    def _spool(self, client: str, sha256: str) -> Path:
        return self._run.directory.spool / f"{client}@upload-{sha256}"

    async def _write(
        self, path: Path, header: pb.UpdateHeader, chunks: AsyncIterator[bytes]
    ) -> str | None:
        """Returns the file's SHA-256, unless an earlier call wrote some of it."""
        size, digest = header.offset, hashlib.sha256()
        with path.open("ab") as file:
            file.truncate(size)
            async for chunk in chunks:
                self._require_expected(header)
                size += len(chunk)
                self._training.cost.bytes_up += len(chunk)
                if size > header.size:
                    raise invalid("oversized", f"it is longer than its stated {header.size} bytes")
                file.write(chunk)
                digest.update(chunk)
        if size < header.size:
            detail = f"{size} of {header.size} bytes have arrived; resume from there"
            raise Refusal(StatusCode.DATA_LOSS, "truncated", detail)
        return None if header.offset else digest.hexdigest()

    async def _settle(
        self, client: Member, header: pb.UpdateHeader, path: Path, sha256: str | None
    ) -> Refusal | None:
        check = self._training.model.check

        def inspect() -> float:
            if (sha256 or files.sha256_of(path)) != header.sha256:
                raise Refusal(StatusCode.DATA_LOSS, "bad_checksum", "the SHA-256 does not match")
            try:
                norm = check(TensorFile(path))
            except BadUpdate as bad:
                raise invalid(bad.reason, bad.detail) from None
            files.sync(path)
            return norm

        try:
            norm = await asyncio.wrap_future(self._workers.submit(inspect))
            self._require_expected(header)
            files.commit(path, self._run.directory.update(header.round, client.name))
            self._lifecycle.accept_update(client, record_of(client, header, norm, self._run.config))
        except Refusal as refusal:
            path.unlink(missing_ok=True)
            return refusal
        return None
