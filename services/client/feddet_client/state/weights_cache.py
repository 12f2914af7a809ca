"""A site's copy of the global weights. Under a lossy preset it pulls only the steps it lacks."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load

from feddet.errors import FeddetError
from feddet.federation.codecs.base import Codec
from feddet.federation.stage import BadUpdate
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Outdated

log = logging.getLogger(__name__)

Pull = Callable[[pb.Artifact.ValueType, int], Tensors]


def weights_of(number: int, sha256: str, folder: Path, pull: Pull, codec: Codec) -> Tensors:
    """The copy is not synced to disk, since it is checked, and losing it costs one download."""
    if not codec.is_lossy:
        return pull(pb.ARTIFACT_WEIGHTS, number)
    held = next(folder.glob("weights-*"), None)
    weights = _caught_up(held, number, pull, codec) if held else None
    content = to_bytes(weights) if weights else b""
    if weights is None or hashlib.sha256(content).hexdigest() != sha256:
        content = to_bytes(weights := pull(pb.ARTIFACT_WEIGHTS, number))
    path = folder / f"weights-{number}"
    with (held.replace(path) if held else path).open("r+b" if held else "wb") as file:
        file.write(content)
        file.truncate()
    return weights


def _caught_up(held: Path, number: int, pull: Pull, codec: Codec) -> Tensors | None:
    behind = number - int(held.name.removeprefix("weights-"))
    if not 0 <= behind <= codec.steps_kept:
        return None
    try:
        weights: Tensors = load(held.read_bytes())
        for lacking in range(number - behind + 1, number + 1):
            weights = codec.schema.moved(
                weights, codec.decode(pull(pb.ARTIFACT_STEP, lacking).items())
            )
    except (Outdated, FeddetError, SafetensorError, BadUpdate, KeyError) as error:
        log.info("pulling the whole weights, since the steps are of no use: %s", error)
        return None
    return weights
