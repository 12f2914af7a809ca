"""What a client keeps on disk between rounds, and within a long one."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from pydantic import BaseModel

from feddet.errors import FeddetError
from feddet.federation.stage import StageStates
from feddet.tensors.files import TensorFile, joined, save, split, with_prefix, without_prefix
from feddet.tensors.schema import Tensors
from feddet.training.trainer import Tally, TrainerState
from feddet.v1.federation_pb2 import UpdateHeader

log = logging.getLogger(__name__)

_TALLY, _TRAINER = "tally.json", "trainer.json"
# How each part's names start in a state file, and how they did in a member's folder of format 1.
_PARTS = {part: f"{part}/" for part in ("moments", "pseudo_labels", "teacher")}
_STAGES = {stage: f"{stage}/" for stage in vars(StageStates())}
_FORMAT_1 = {
    "owed/coded-delta/": "codec/",
    "owed/coded-variate/": "strategy/residual/",
    "variate/": "strategy/sent/",
    "stand_ins/": "pseudo_labels/",
}


@dataclass(frozen=True)
class ClientState:
    """What one of a client's rounds leaves for its next."""

    stages: StageStates = field(default_factory=StageStates)
    trainer: TrainerState = field(default_factory=TrainerState)
    moments: Tensors = field(default_factory=dict)  # the local optimizer's
    pseudo_labels: Tensors = field(default_factory=dict)  # for the classes that it does not label
    teacher: Tensors = field(default_factory=dict)  # the mean weights with which it labels itself


class Upload(NamedTuple):
    header: UpdateHeader
    content: bytes
    releases: int  # with this one, under differential privacy


class StateStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def keep_only(self, last_update_sha256: str, round_number: int) -> None:
        """Drop the state of earlier rounds, except that of the update that counted last.

        This round's stays: a task can be given again just before its update is acknowledged.
        """
        counted = self._state_file(last_update_sha256, round_number)
        for path in [*self._folder.glob("round-*"), *self._folder.glob(".*")]:
            if path != counted and not path.name.startswith(f"round-{round_number}."):
                path.unlink()

    def load(
        self, update_sha256: str, round_number: int, *, is_expected: bool = True
    ) -> ClientState:
        """What was left by the update that the aggregator says counted last."""
        tensors = dict(
            _read(path) if (path := self._state_file(update_sha256, round_number)) else ()
        )
        if is_expected and update_sha256 and not tensors:
            log.warning("%s has lost its last round's state, which starts afresh", self._folder)
        for old, new in _FORMAT_1.items():
            tensors |= with_prefix(new, without_prefix(old, tensors))
        trainer = tensors[_TRAINER].tobytes() if _TRAINER in tensors else "{}"
        stages, parts = StageStates(**split(tensors, _STAGES)), split(tensors, _PARTS)
        return ClientState(stages, TrainerState.model_validate_json(trainer), **parts)

    def save(self, round_number: int, update_sha256: str, state: ClientState) -> None:
        parts = vars(state.stages) | {part: getattr(state, part) for part in _PARTS}
        tensors = {**joined(parts, _STAGES | _PARTS), _TRAINER: _as_array(state.trainer)}
        save(self._folder / f"round-{round_number}.{update_sha256}.carried", tensors)

    def progress(self, round_number: int) -> tuple[Tally, Tensors | None]:
        if snapshot := _read(self._progress(round_number)):
            return Tally.model_validate_json(snapshot[_TALLY].tobytes()), snapshot
        return Tally(), None

    def save_progress(self, round_number: int, tally: Tally, snapshot: Tensors) -> None:
        save(self._progress(round_number), {**snapshot, _TALLY: _as_array(tally)})

    def upload(self, round_number: int) -> Upload | None:
        parts = _read(self._folder / f"round-{round_number}.upload")
        try:
            header, content = UpdateHeader.FromString(parts["header"].tobytes()), parts["content"]
        except (KeyError, DecodeError):
            return None
        is_intact = hashlib.sha256(content.data).hexdigest() == header.sha256
        return Upload(header, content.tobytes(), int(parts["releases"])) if is_intact else None

    def save_upload(self, upload: Upload) -> None:
        parts = {
            "header": np.frombuffer(upload.header.SerializeToString(), np.uint8),
            "content": np.frombuffer(upload.content, np.uint8),
            "releases": np.array(upload.releases),
        }
        save(self._folder / f"round-{upload.header.round}.upload", parts)

    def _state_file(self, update_sha256: str, before_round: int) -> Path | None:
        """The latest, since the updates of a site that sends only zeros all have one hash."""
        saved = {
            int(path.name.removeprefix("round-").partition(".")[0]): path
            for path in self._folder.glob("round-*.carried")
            if path.suffixes[0] == f".{update_sha256}"
        }
        return saved.get(max((number for number in saved if number < before_round), default=0))

    def _progress(self, round_number: int) -> Path:
        return self._folder / f"round-{round_number}.progress"


def _as_array(model: BaseModel) -> NDArray[np.uint8]:
    return np.frombuffer(model.model_dump_json().encode(), np.uint8)


def _read(path: Path) -> Tensors:
    try:
        return dict(TensorFile(path)) if path.exists() else {}
    except FeddetError:
        log.warning("%s is damaged, and is left out", path)
        return {}
