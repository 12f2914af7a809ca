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
    splits: dict[str, int]  # images
    classes: dict[str, int]  # boxes


@dataclass(frozen=True)
class Split:
    classes: list[str]
    folders: dict[str, Folder]  # the sites, then the central validation set if there is one
    notes: list[str]


def split(path: Path | str, out: Path | str, config: Config | None = None) -> Split:
    """Copy the shares of `path` that a run with `config` would train on into the new `out`."""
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
