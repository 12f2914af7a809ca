"""`model.weights` may name a run, meaning its best round, or one of its checkpoints."""

import re
from pathlib import Path
from typing import NamedTuple

from feddet.config.model import ModelConfig
from feddet.runs.directory import RunDirectory


class EarlierRun(NamedTuple):
    directory: RunDirectory
    round: int | None


def run_of(model: ModelConfig) -> EarlierRun | None:
    path = Path(model.weights)
    checkpoint = re.fullmatch(r"round-(\d+)\.safetensors", path.name)
    other = RunDirectory(path.parent.parent if checkpoint else path)
    if not path.is_absolute() or not other.manifest_file.exists():
        return None
    return EarlierRun(other, int(checkpoint[1]) if checkpoint else None)
