"""Which file a Pull may have, and its chunks."""

import asyncio
import io
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import BinaryIO

from feddet import files
from feddet.errors import FeddetError
from feddet.runs.members import Member, Role
from feddet.v1 import federation_pb2 as pb
from feddet.wire.transport import CHUNK_BYTES
from feddet_aggregator.lifecycle.context import Run
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.refusals import forbidden, invalid, outdated
from feddet_aggregator.store.live_model import LiveModel


async def download(
    lifecycle: Lifecycle, member: Member, request: pb.PullRequest
) -> AsyncGenerator[pb.PullResponse, None]:
    file: BinaryIO
    sha256: str | None
    try:
        model = lifecycle.training.model
        if request.artifact == pb.ARTIFACT_REPLICA and isinstance(model, LiveModel):
            content, sha256 = await asyncio.shield(
                asyncio.wrap_future(model.replica_for(request.held))
            )
            file = io.BytesIO(content)
        else:
            path, sha256 = await _locate(lifecycle, member, request)
            file = _opened(lifecycle.run, path, sha256)  # once open, it outlives any pruning
    except FileNotFoundError:
        detail = f"round {request.round} has no such file, or has it no longer"
        raise outdated("gone", detail) from None
    with file:
        size = file.seek(0, io.SEEK_END)
        yield pb.PullResponse(sha256=sha256 or "", size=size)
        file.seek(min(request.offset, size))
        while chunk := file.read(CHUNK_BYTES):
            if member.role == Role.CLIENT:
                lifecycle.training.cost.bytes_down += len(chunk)
            yield pb.PullResponse(chunk=chunk)


def _opened(run: Run, path: Path, sha256: str | None) -> BinaryIO:
    if not sha256:  # it is not committed
        raise FileNotFoundError(path)
    if path == run.directory.checkpoint(run.history.committed()) and not path.exists():
        raise FeddetError(f"{path} has been deleted: start again, which makes it afresh")
    return path.open("rb", buffering=0)


async def _locate(
    lifecycle: Lifecycle, member: Member, request: pb.PullRequest
) -> tuple[Path, str | None]:
    run = lifecycle.run
    match request.artifact:
        case pb.ARTIFACT_FIXED:
            return run.directory.fixed, run.manifest.fixed_sha256
        case pb.ARTIFACT_WEIGHTS:
            return run.directory.checkpoint(request.round), run.history.sha256(request.round)
        case pb.ARTIFACT_CORRECTION if run.algorithm.strategy.extra_codec:
            lifecycle.require_update(member.name, request.round)
            written = asyncio.wrap_future(lifecycle.training.broadcasts.file_for(member.name))
            return await asyncio.shield(written)  # other calls may be waiting for the same file
        case pb.ARTIFACT_STEP if run.algorithm.codec.is_lossy:
            # Its client checks the weights that it leads to, so damage here costs only a download.
            path = run.directory.step(request.round)
            is_committed = request.round <= run.history.committed()
            return path, files.sha256_of(path) if is_committed else None
        case pb.ARTIFACT_TRIAL:
            if member.role != Role.EVALUATOR:
                raise forbidden("wrong_role", "only the evaluator may read the gate's trials")
            task = lifecycle.task_for(member).score
            return run.directory.trial, task.weights_sha256 if task.trial else None
        case pb.ARTIFACT_UPDATE:
            if member.role != Role.EVALUATOR or not run.config.scoring.clients:
                detail = "only the evaluator may read updates, and only with scoring.clients"
                raise forbidden("wrong_role", detail)
            record = run.history.update(request.round, request.client)
            path = run.directory.update(request.round, record.client if record else "")
            return path, record.sha256 if record else None
    raise invalid("malformed", "this run has no such artifact")
