"""Chooses a data set's training and validation images, so that no image is in both."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from feddet.config.model import DataConfig
from feddet.data.dataset import Dataset, Record
from feddet.data.grouping import grouped
from feddet.data.problems import listed
from feddet.data.splits import canonical, role_of
from feddet.errors import FeddetError, suggest


@dataclass(frozen=True)
class TrainValSplit:
    train: list[Record]
    validation: list[Record]
    notes: list[str]


def divide(
    dataset: Dataset, data: DataConfig, random: np.random.Generator | None, *, grows: bool = False
) -> TrainValSplit:
    """With `random`, a data set that has no validation split gets one.

    If the data set `grows` during the run, an image's side must not depend on the other images.
    """
    everything = {record.image for record in dataset.records}
    train = _split(dataset, "train", data.train_split)
    validation = _split(dataset, "val", data.validation_split)
    test = set().union(*(v for name, v in dataset.splits.items() if role_of(name) == "test"))
    notes = []
    if not train:
        train = everything - test - validation
    elif not data.train_split and not train <= test:
        train = train - test
    if train and train <= validation:
        notes.append("the validation split holds all the training images, so it is not used")
        validation = set()
    elif both := train & validation:
        notes.append(f"{len(both):,} images are in both splits, and are used only for validation")
        train = train - both
    if not train:
        raise FeddetError(
            f"{dataset.root} has no training images, only the splits {listed(dataset.splits)}; "
            "name one with data.train_split"
        )
    if unused := everything - train - validation:
        why = "in the test split" if unused <= test else "outside the chosen splits"
        notes.append(f"{len(unused):,} images {why} are not used")
    if random and not validation:
        choose = _by_hash if grows else _stratified
        held_out = choose(_units(dataset, dataset.records_of(train)), data.holdout, random)
        validation = {record.image for unit in held_out for record in unit}
        train = train - validation
        notes.append(f"no validation split, so {len(validation):,} images are held out by seed")
    notes = [f"{dataset.root}: {note}" for note in notes]
    return TrainValSplit(dataset.records_of(train), dataset.records_of(validation), notes)


def for_scoring(dataset: Dataset, data: DataConfig) -> list[Record]:
    """The validation split of a data set given as `data.validation`, or else all its images."""
    images = _split(dataset, "val", where_present(data, dataset).validation_split)
    return dataset.records_of(images) if images else dataset.records


def where_present(data: DataConfig, dataset: Dataset) -> DataConfig:
    """The settings, without any split name that this data set lacks."""
    named = {"train_split": data.train_split, "validation_split": data.validation_split}
    absent = [key for key, name in named.items() if name and not _named(dataset, name)]
    return data.model_copy(update=dict.fromkeys(absent))


def _named(dataset: Dataset, name: str) -> set[str]:
    by_folded = {split.casefold(): images for split, images in dataset.splits.items()}
    return by_folded.get(canonical(name).casefold(), set())


def _split(dataset: Dataset, role: str, name: str | None) -> set[str]:
    key = "data.train_split" if role == "train" else "data.validation_split"
    if images := _named(dataset, name or role):
        return images
    if name:
        advice = suggest(name, dataset.splits) if dataset.splits else "it has no splits"
        raise FeddetError(f"{key}: {dataset.root} has no split named {name}; {advice}")
    candidates = [split for split in dataset.splits if role_of(split) == role]
    if len(candidates) > 1:
        raise FeddetError(f"{dataset.root} has the splits {listed(candidates)}; set {key} to one")
    return dataset.splits[candidates[0]] if candidates else set()


def _units(dataset: Dataset, records: list[Record]) -> dict[str, list[Record]]:
    """The units that are held out whole, by name: tracks or drives, or else single images."""
    if len(records) < 2:
        raise FeddetError(f"{dataset.root} has one image: too few both to train and to score on")
    groups = grouped(records, lambda record: record.group or record.image)
    return groups if len(groups) > 1 else {record.image: [record] for record in records}


def _stratified(
    named: dict[str, list[Record]], share: float, random: np.random.Generator
) -> list[list[Record]]:
    """A sample that is stratified by each unit's rarest class, so that those are scored too."""
    units = list(named.values())
    boxes = Counter(box.name for unit in units for record in unit for box in record.boxes)

    def rarest_class(unit: list[Record]) -> str:
        names = (box.name for record in unit for box in record.boxes if not box.ignored)
        return min(names, key=lambda name: (boxes[name], name), default="")

    ordered = sorted((units[index] for index in random.permutation(len(units))), key=rarest_class)
    count = min(max(1, round(share * len(units))), len(units) - 1)
    picks = ((np.arange(count) + random.random()) * len(units) / count).astype(int)
    return [ordered[pick] for pick in picks]


def _by_hash(
    units: dict[str, list[Record]], share: float, random: np.random.Generator
) -> list[list[Record]]:
    """Holds out the units whose names hash lowest: at least one, and never all."""
    salt = random.bytes(16)
    digests = {n: hashlib.sha256(salt + n.encode(errors="surrogateescape")).digest() for n in units}
    count = sum(int.from_bytes(digest) < share * 2**256 for digest in digests.values())
    ordered = sorted(units, key=digests.__getitem__)
    return [units[name] for name in ordered[: min(max(1, count), len(units) - 1)]]
