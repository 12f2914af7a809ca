"""Reads a run's weights, and never trusts a file that differs from what was committed."""

import logging
from pathlib import Path

from feddet import files
from feddet.errors import FeddetError
from feddet.runs import database
from feddet.runs.caveats import without_a_best
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from feddet.tensors.files import TensorFile
from feddet.tensors.schema import Tensors

log = logging.getLogger(__name__)


def is_intact(path: Path, sha256: str | None) -> bool:
    return path.exists() and files.sha256_of(path) == sha256


def verified(path: Path, sha256: str | None) -> TensorFile:
    if not is_intact(path, sha256):
        raise FeddetError(
            f"{path} is missing or damaged: restore it from a backup, or start a new run with "
            "model.weights set to an intact checkpoint"
        )
    return TensorFile(path)


def default_round(run: RunDirectory, history: History) -> int:
    """The round whose model is used unless another is named: the best, or else the latest."""
    # Formats 1 and 2 did not keep the starting weights, even where they were the best.
    best = history.best(first_round=0 if run.checkpoint(0).exists() else 1)
    return history.committed() if best is None else best


def chosen_round(run: RunDirectory, round_number: int | None) -> int:
    """`round_number`, or else the default, with a warning if that is not simply the best."""
    if round_number is not None:
        return round_number
    with database.connect(run) as connection:
        history = History(connection)
        number = default_round(run, history)
        for caveat in without_a_best(history):
            log.warning("using round %d of %s, where %s", number, run.root, caveat)
        return number


def whole_model(run: RunDirectory, round_number: int | None = None) -> Tensors:
    """Every tensor of the model of one round."""
    fixed = verified(run.fixed, run.read_manifest().fixed_sha256)
    if round_number is not None and not run.database.exists():  # all that is left of a lost run
        return dict([*fixed, *TensorFile(run.checkpoint(round_number))])
    round_number = chosen_round(run, round_number)
    with database.connect(run) as connection:
        history = History(connection)
        if not run.checkpoint(round_number).exists():
            kept = [n for n in range(history.committed() + 1) if run.checkpoint(n).exists()]
            raise FeddetError(
                f"{run.root} has no checkpoint of round {round_number}, only of {kept}"
            )
        trained = verified(run.checkpoint(round_number), history.sha256(round_number))
    return dict([*fixed, *trained])
