"""Writes a partition as one folder for each site, for `feddet join` or the `folders` scheme."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from feddet.config.model import Config
from feddet.data.plan import CENTRAL_FOLDER, plan_data
from feddet.data.sample import Sample
from feddet.data.writing import new_folder, write_coco


@dataclass(frozen=True)
class Folder:
    """What one of the written folders holds."""

    splits: dict[str, int]
    """The number of images in `train` and in `val`."""
    classes: dict[str, int]
    """The number of boxes of each class."""


@dataclass(frozen=True)
class Split:
    """What `split` wrote."""

    classes: list[str]
    """The classes that were kept."""
    folders: dict[str, Folder]
    """By name: each site's, and then `validation` if there is a central validation set."""
    notes: list[str]
    """What was left out or repaired."""


def split(path: Path | str, out: Path | str, config: Config | None = None) -> Split:
    """Divide a data set as a run would, and copy each site's share to a COCO folder of its own.

    Args:
        path: The data set's folder, its `data.yaml`, or the JSON, XML or CSV file of its labels.
        out: A new or empty folder outside the data set.
        config: The run's settings, such as `partition` and `classes`. By default, two IID sites.
    """
    config = config or Config()
    config = config.model_copy(update={"data": config.data.model_copy(update={"path": Path(path)})})
    sources = filter(None, (config.data.path, config.data.validation))
    with new_folder(Path(out), outside=sources) as whole:
        plan = plan_data(config)
        folders = {name: {"train": s.train, "val": s.holdout} for name, s in plan.shares.items()}
        if plan.validation:
            folders[CENTRAL_FOLDER] = {"val": plan.validation}
        for name, splits in folders.items():
            for role, samples in splits.items():
                if samples:
                    write_coco(whole / name / role, samples, plan.classes)
    counts = {name: _count(splits, plan.classes) for name, splits in folders.items()}
    return Split(plan.classes, counts, plan.notes)


def _count(splits: dict[str, list[Sample]], classes: list[str]) -> Folder:
    samples = (sample for members in splits.values() for sample in members)
    boxes = Counter(int(label) for sample in samples for label in sample.annotations.labels)
    return Folder(
        {role: len(members) for role, members in splits.items() if members},
        {name: boxes[label] for label, name in enumerate(classes)},
    )
