"""Chooses the images that `evaluate` scores, and keeps out those that the run trained on."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feddet.config.model import Config
from feddet.config.protection import PrivacyConfig
from feddet.data.dataset import Dataset, Record
from feddet.data.plan import DataPlan, plan_again
from feddet.data.planner import Planner
from feddet.data.problems import listed
from feddet.data.reading import read_trainable
from feddet.data.sample import Sample
from feddet.data.splits import canonical, role_of
from feddet.errors import FeddetError, suggest
from feddet.runs.manifest import Manifest


@dataclass(frozen=True)
class EvaluationData:
    split: str | None  # None for a whole data set
    samples: list[Sample]
    notes: list[str]


def choose_images(run: Manifest, data: Path | None, split: str | None) -> EvaluationData:
    if data:
        plan = _plan_if_available(run, data)
        chosen = _of_other_data(run, data, split)
    else:
        plan = plan_again(run.config, run.data_sha256)
        chosen = _of_own_data(run, plan, split or "test")
    if not any(len(sample.annotations.labels) for sample in chosen.samples):
        raise FeddetError(
            f"none of the {len(chosen.samples):,} images has a box of {listed(run.classes)}, so "
            "there is nothing to score; choose another --split or --data"
        )
    if not plan:
        chosen.notes.append("the run's own data is not here, so overlap with it is not checked")
    elif not (split and _names_training(split, run.config)):
        _refuse_trained(chosen.samples, plan)
    return chosen


def _plan_if_available(run: Manifest, data: Path) -> DataPlan | None:
    """The run's data may be where it was, or be `data` itself, moved."""
    for config in (run.config, run.config.with_data(data)):
        with suppress(FeddetError):
            return plan_again(config, run.data_sha256)
    return None


def _of_own_data(run: Manifest, plan: DataPlan, split: str) -> EvaluationData:
    data = run.config.data
    # A path may name one of a folder's several label files, which its root does not.
    is_one_set = data.path and run.config.partition.scheme != "folders"
    paths = filter(None, (data.path, data.validation)) if is_one_set else plan.roots
    datasets = [read_trainable(path) for path in dict.fromkeys(paths)]
    if not datasets:
        raise FeddetError("this run has no data on this machine; give a data set with --data")
    planner = _planner(run, datasets)
    found = {s.image: s for d in datasets for s in planner.samples(d, _records(d, split))}
    # Where the data lacks these two splits, the run made its own.
    shares = plan.shares.values()
    made = {
        "train": [s for share in shares if not share.labels_itself for s in share.train],
        "val": plan.validation or [sample for share in shares for sample in share.holdout],
    }
    if samples := list(found.values()) or made.get(canonical(split)):
        return EvaluationData(canonical(split), samples, [])
    known = [*(name for d in datasets for name in d.splits), *filter(made.get, made)]
    raise FeddetError(
        f"{datasets[0].root} has no split named {split}; give another data set with --data, or "
        f"another --split: {suggest(split, known)}"
    )


def _of_other_data(run: Manifest, path: Path, split: str | None) -> EvaluationData:
    dataset = read_trainable(path)
    try:
        planner = _planner(run, [dataset])
    except FeddetError as error:  # its advice is for a run that has yet to start
        raise FeddetError(
            f"{dataset.root} has none of the run's classes ({listed(run.classes)}); it has "
            f"{listed(dataset.classes) or 'no boxes'}. Give its classes the run's names"
        ) from error
    name = split or "test"
    if records := _records(dataset, name):
        return EvaluationData(canonical(name), planner.samples(dataset, records), planner.notes)
    if split is None and len(dataset.splits) < 2:
        return EvaluationData(None, planner.samples(dataset, dataset.records), planner.notes)
    advice = f"set --split: {suggest(name, dataset.splits)}"
    raise FeddetError(
        f"{dataset.root} has no split named {name}; "
        + (advice if dataset.splits else "it has no splits, so leave out --split")
    )


def _planner(run: Manifest, datasets: list[Dataset]) -> Planner:
    """Privacy is turned off, since its ban on measuring a pixel range is only for training."""
    config = run.config.model_copy(update={"privacy": PrivacyConfig()})
    return Planner(config, run.classes, datasets)


def _records(dataset: Dataset, split: str) -> list[Record]:
    """The split with this name, or else with this role: `drives_test` serves for `test`."""
    wanted = canonical(split).casefold()
    names = [name for name in dataset.splits if name.casefold() == wanted]
    names = names or [name for name in dataset.splits if role_of(name) == wanted]
    if len(names) > 1:
        raise FeddetError(f"{dataset.root} has the splits {listed(names)}; set --split to one")
    return dataset.records_of(dataset.splits[names[0]]) if names else []


def _names_training(split: str, config: Config) -> bool:
    named = (config.data.train_split or "").casefold()
    return role_of(split) == "train" or split.casefold() == named


def _refuse_trained(samples: list[Sample], plan: DataPlan) -> None:
    trained = {_identity(sample) for share in plan.shares.values() for sample in share.train}
    unlabelled = {s.image for own in plan.shares.values() if own.labels_itself for s in own.train}
    if seen := [s for s in samples if s.image in unlabelled or _identity(s) in trained]:
        raise FeddetError(
            f"the run trained on {len(seen):,} of these {len(samples):,} images, such as "
            f"{seen[0].image}; choose others with --split or --data, or ask for its training "
            "images with --split train"
        )


def _identity(sample: Sample) -> tuple[str, int, bytes]:
    """A key that a copy in another folder shares. Names alone repeat from split to split."""
    corners = sample.annotations.boxes_xyxy.round().tobytes()
    return sample.image.name, sample.image.stat().st_size, corners
