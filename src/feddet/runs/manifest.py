"""What a run is: everything that is settled before round 1."""

from typing import Literal

from pydantic import BaseModel

from feddet.config.architecture import Architecture
from feddet.config.model import Config
from feddet.tensors.schema import Schema


class RunDescription(BaseModel):
    """The part that members are told."""

    id: str
    config: Config  # resolved: classes, clients, threads and who scores are filled in
    architecture: Architecture
    tensors: Schema
    data_sha256: str  # of the local images' names and labels

    @property
    def classes(self) -> list[str]:
        return self.architecture.classes


class Extension(BaseModel):
    """The run as it was when it was made longer."""

    rounds: int  # its length until then, which the learning rate followed
    committed: int  # its last round by then
    kept: list[int]  # if it had finished: its last and its best round, whose models stay


class Manifest(RunDescription):
    format: Literal[3] = 3  # of the whole run directory, its database included
    fixed_sha256: str
    versions: dict[str, str]
    extensions: list[Extension] = []

    def length_at(self, round_number: int) -> int:
        """How many rounds the run was to have when that round was trained."""
        lengths = (each.rounds for each in self.extensions if round_number <= each.committed)
        return next(lengths, self.config.rounds)
