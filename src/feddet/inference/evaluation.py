"""`evaluate`: a run's model on images that had no part in making or choosing it."""

import os
import sys
from pathlib import Path

from feddet.data.cache import CachedImages
from feddet.inference.evaluation_data import choose_images
from feddet.logs import printable
from feddet.runs import evaluations
from feddet.runs.checkpoints import chosen_round
from feddet.runs.directory import RunDirectory
from feddet.runs.evaluations import Evaluation
from feddet.runs.results import stated_confidence
from feddet.scoring.score import Score


def evaluate(
    run: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    round: int | None = None,
    device: str = "auto",
) -> Score:
    """Score the model of a run's best round, or of `round`, and store the result in the run.

    Precision, recall and F1 are stated at the confidence that was chosen on the validation images.
    Images that the run trained on are refused, unless `split` names the training split.

    Args:
        run: The run directory.
        data: A data set to score on, in place of the run's own.
        split: The split to score on. By default `test`, or all of a `data` with at most one split.
        round: The round whose model is scored. By default the best.
        device: `auto`, `cpu` or `cuda`.
    """
    return evaluation_of(Path(run), Path(data) if data else None, split, round, device).score


def evaluation_of(
    run: Path, data: Path | None, split: str | None, round_number: int | None, device: str
) -> Evaluation:
    directory = RunDirectory(run)
    manifest = directory.read_manifest()
    round_number = chosen_round(directory, round_number)  # Fixed now: the run may go on.
    chosen = choose_images(manifest, data, split)
    for note in chosen.notes:
        _say(f"note: {note}")

    # These take seconds to import, so bad input is refused first.
    from feddet.detectors.device import pick_device, place
    from feddet.detectors.evaluation import score_detector
    from feddet.detectors.stored import load_detector

    detector = load_detector(run, round_number)
    place(detector, pick_device(device), manifest.config.train.precision)
    images = CachedImages(chosen.samples, manifest.config.train.image_size)
    confidence = stated_confidence(run, round_number)
    evaluation = Evaluation(
        round=round_number,
        data=printable(str(data.expanduser().resolve()), limit=None) if data else None,
        split=chosen.split,
        images=len(images),
        score=score_detector(detector, images, confidence, in_detail=True)[0],
    )
    try:
        evaluations.store(directory, evaluation)
    except OSError as error:
        _say(f"warning: the score is not stored in {run}: {error.strerror or error}")
    return evaluation


def _say(line: str) -> None:
    print(printable(line, limit=None), file=sys.stderr)
