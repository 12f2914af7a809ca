"""A run's score on the test split: checked for before training, and worked out once."""

from pathlib import Path

from feddet.config.architecture import Architecture
from feddet.config.model import Config
from feddet.data.plan import DataPlan
from feddet.data.splits import canonical
from feddet.inference.evaluation import evaluate
from feddet.inference.evaluation_data import choose_images
from feddet.runs import evaluations
from feddet.runs.directory import RunDirectory
from feddet.runs.manifest import Manifest
from feddet.runs.results import results
from feddet.scoring.score import Score


def require_split(split: str, config: Config, plan: DataPlan) -> None:
    """Raise now what `evaluate` would raise after the training."""
    # Choosing the images takes only these parts of a manifest, and the rest needs a model.
    future = Manifest.model_construct(  # type: ignore[call-arg]
        config=config,
        architecture=Architecture.model_construct(classes=plan.classes),  # type: ignore[call-arg]
        data_sha256=plan.sha256(),
    )
    choose_images(future, None, split)


def score_on(split: str, run: Path) -> Score:
    """Of the best round. `evaluate` keeps its result in the run."""
    wanted = (results(run).default_round, None, canonical(split))
    for each in evaluations.stored(RunDirectory(run)):
        if (each.round, each.data, each.split) == wanted:
            return each.score
    return evaluate(run, split=split)
