"""Which file a Pull may have, and its chunks."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import BinaryIO

from feddet import files
from feddet.errors import FeddetError
from feddet.runs.members import Member, Role
from feddet.v1 import federation_pb2 as pb
from feddet.wire.transport import CHUNK_BYTES
from feddet_aggregator.gate import forbidden, invalid, outdated
from feddet_aggregator.rounds import Rounds
from feddet_aggregator.state import RunState


async def download(
    state: RunState, rounds: Rounds, member: Member, request: pb.PullRequest
) -> AsyncGenerator[pb.PullResponse, None]:
    gone = outdated("gone", f"round {request.round} has no such file, or has it no longer")
    try:
        path, sha256 = await _locate(state, rounds, member, request)
        file = _opened(state, path) if sha256 else None  # once open, it outlives any pruning
    except FileNotFoundError:
        raise gone from None
    if not file or not sha256:
        raise gone
    with file:
        size = os.fstat(file.fileno()).st_size
        yield pb.PullResponse(sha256=sha256, size=size)
        file.seek(min(request.offset, size))
        while chunk := file.read(CHUNK_BYTES):
            if member.role == Role.CLIENT:
                rounds.cost.bytes_down += len(chunk)
            yield pb.PullResponse(chunk=chunk)


def _opened(state: RunState, path: Path) -> BinaryIO:
    if path == state.directory.checkpoint(state.history.committed()) and not path.exists():
        raise FeddetError(f"{path} has been deleted: start again, which makes it afresh")
    return path.open("rb", buffering=0)


async def _locate(
    state: RunState, rounds: Rounds, member: Member, request: pb.PullRequest
) -> tuple[Path, str | None]:
    match request.artifact:
        case pb.ARTIFACT_FIXED:
            return state.directory.fixed, state.manifest.fixed_sha256
        case pb.ARTIFACT_WEIGHTS:
            return state.directory.checkpoint(request.round), state.history.sha256(request.round)
        case pb.ARTIFACT_CORRECTION if state.manifest.has_variates:
            rounds.require_expected(member.name, request.round)
            return await rounds.variates.correction(member.name)
        case pb.ARTIFACT_STEP if state.coding.is_lossy:
            # Its client checks the weights that it leads to, so damage here costs only a download.
            path = state.directory.step(request.round)
            is_committed = request.round <= state.history.committed()
            return path, files.sha256_of(path) if is_committed else None
        case pb.ARTIFACT_TRIAL if state.config.defence.gate:
            if member.role != Role.EVALUATOR:
                raise forbidden("wrong_role", "only the evaluator may read the gate's trials")
            trial = rounds.trials.task_for(member.name)
            return state.directory.trial, trial.weights_sha256 if trial else None
        case pb.ARTIFACT_UPDATE:
            if member.role != Role.EVALUATOR or not state.config.scoring.clients:
                detail = "only the evaluator may read updates, and only with scoring.clients"
                raise forbidden("wrong_role", detail)
            record = state.history.update(request.round, request.client)
            path = state.directory.update(request.round, record.client if record else "")
            return path, record.sha256 if record else None
    raise invalid("malformed", "this run has no such artifact")
