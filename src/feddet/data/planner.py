"""Turns data sets into clients' shares, with a note for all that is left out on the way."""

from feddet import seeds
from feddet.config.model import Config
from feddet.data.classes import ClassMap, renamed
from feddet.data.dataset import Dataset, Record
from feddet.data.holdout import divide, for_scoring, where_present
from feddet.data.partition import Item, client_names, partition, pool, random_split
from feddet.data.problems import listed
from feddet.data.sample import Sample, Share, samples_of
from feddet.data.small_objects import too_small
from feddet.data.survey import choose_ranges
from feddet.errors import FeddetError, suggest


class Planner:
    def __init__(self, config: Config, classes: list[str], datasets: list[Dataset]) -> None:
        self.config = config
        self.classes = classes
        self.class_map = ClassMap(classes, config.data.rename)
        self.notes = [note for d in datasets for note in d.problems.summary(d.root)]
        for dataset in datasets:
            if all(self.class_map.label(name) is None for name in dataset.classes):
                raise FeddetError(
                    f"{dataset.root} has none of the run's classes ({listed(classes)}); it has "
                    f"{listed(dataset.classes) or 'no boxes'}. Match them with --rename "
                    "THEIRS=OURS, or with data.rename in a config"
                )
        theirs = renamed((name for dataset in datasets for name in dataset.classes), {})
        if others := [name for name in theirs if self.class_map.label(name) is None]:
            self.notes.append(f"not among the run's classes, so background: {listed(others)}")
        known = {name.casefold() for name in theirs}
        if absent := [name for name in config.data.rename if name.casefold() not in known]:
            self.notes.append(f"renamed, but not in this data: {listed(absent)}")
        self.pixel_ranges, notes = choose_ranges(config, datasets)
        self.notes += notes

    def samples(self, dataset: Dataset, records: list[Record]) -> list[Sample]:
        return samples_of(dataset, records, self.class_map, self.pixel_ranges.get(dataset.root))

    def site(self, dataset: Dataset, name: str, *, scores: bool, grows: bool = False) -> Share:
        random = seeds.generator(self.config.seed, "holdout", name) if scores else None
        data = where_present(self.config.data, dataset)
        if data != self.config.data:
            self.notes.append(f"{dataset.root} lacks a split that the run names, so uses its own")
        division = divide(dataset, data, random, grows=grows)
        self.notes += division.notes
        if division.validation and not scores:
            self.notes.append(f"{dataset.root}: its validation split is not used")
        holdout = self.samples(dataset, division.validation) if scores else []
        return Share(self.samples(dataset, division.train), holdout)

    def folders(
        self, sites: dict[str, Dataset], inboxes: dict[str, Share], central: list[Sample]
    ) -> dict[str, Share]:
        shares = {name: self.site(data, name, scores=not central) for name, data in sites.items()}
        sizes = {name: share.size for name, share in (shares | inboxes).items()}
        if inboxes and self.config.partition.clients not in (None, len(sizes)):
            raise FeddetError("an unlabelled folder is a client by itself; unset partition.clients")
        pools = pool(sizes, self.config.partition.clients, "folders")
        names = client_names("" if folders[1:] else folders[0] for folders in pools)
        scored = {sample.image for sample in central}
        for share in shares.values():
            if both := [sample for sample in share.train if sample.image in scored]:
                raise FeddetError(f"{both[0].image} is both trained on and in data.validation")
        return {
            name: inboxes.get(folders[0])
            or Share(
                [sample for folder in folders for sample in shares[folder].train],
                [sample for folder in folders for sample in shares[folder].holdout],
            )
            for name, folders in zip(names, pools, strict=True)
        }

    def one_dataset(
        self, dataset: Dataset, central: list[Sample]
    ) -> tuple[dict[str, Share], list[Sample]]:
        config = self.config
        if config.partition.clients == 0 and "val" in dataset.splits:
            return {}, self.samples(dataset, for_scoring(dataset, config.data))
        data = config.data
        if central and where_present(data, dataset).validation_split is None:
            # The named split is one of the central validation set, and not of this data set.
            data = data.model_copy(update={"validation_split": None})
        random = None if central else seeds.generator(config.seed, "holdout")
        division = divide(dataset, data, random)
        self.notes += division.notes
        validation = central or self.samples(dataset, division.validation)
        if config.partition.clients == 0:
            return {}, validation

        root, scored = dataset.root.resolve(), {sample.image for sample in validation}
        records = [r for r in division.train if root / r.image not in scored]
        samples = self.samples(dataset, records)
        items = [
            Item(r.image, frozenset(self.classes[label] for label in s.annotations.labels), r.group)
            for r, s in zip(records, samples, strict=True)
        ]
        if both := len(division.train) - len(items):
            self.notes.append(f"{both:,} images in data.validation are not trained on")
        random = seeds.generator(config.seed, "partition")
        members = partition(items, self.classes, config.partition, random)
        if left := len(items) - sum(map(len, members.values())):
            self.notes.append(
                f"{left:,} training images are left out: each has two clients' classes, or none"
            )
        holdouts = self._holdouts(validation, len(members))
        shares = {
            name: Share([samples[index] for index in indices], holdout)
            for (name, indices), holdout in zip(members.items(), holdouts, strict=True)
        }
        return shares, validation

    def labelled(self, name: str, share: Share) -> Share:
        """The share with only the labels that `labels` or `self_labelling` leave this client."""
        if name in self.config.self_labelling.clients:
            return share.without_labels()
        if name not in self.config.labels:
            return share
        index = {name.casefold(): label for label, name in enumerate(self.classes)}
        for own in self.config.labels[name]:
            if own.casefold() not in index:
                advice = suggest(own, self.classes)
                raise FeddetError(f"labels of {name}: the run has no class {own}; {advice}")
        labels = [index[own.casefold()] for own in self.config.labels[name]]
        return share.labelling_only(labels, len(self.classes))

    def note_unlearnable(self, shares: list[Share], validation: list[Sample]) -> None:
        """Notes the classes that have no boxes, or boxes that are too small."""
        trained = [sample for share in shares if not share.labels_itself for sample in share.train]
        scored = validation or [sample for share in shares for sample in share.holdout]
        if note := too_small(trained or scored, self.classes, self.config.train.image_size):
            self.notes.append(note)
        for role, samples in (("training", trained), ("validation", scored)):
            present = {label for sample in samples for label in sample.annotations.labels.tolist()}
            absent = [name for label, name in enumerate(self.classes) if label not in present]
            if samples and not present and role == "training":
                raise FeddetError(
                    f"no training image has a box of {listed(absent)}; label some, or match the "
                    "data's own names with --rename THEIRS=OURS or data.rename"
                )
            if samples and absent:
                self.notes.append(f"no {role} image here has {listed(absent)}")

    def _holdouts(self, validation: list[Sample], clients: int) -> list[list[Sample]]:
        if self.config.scoring.by != "sites":
            return [[] for _ in range(clients)]
        if len(validation) < clients:
            raise FeddetError(
                f"{clients} clients cannot each score some of {len(validation)} validation images; "
                "lower partition.clients, or set scoring.by to evaluator"
            )
        return random_split(validation, clients, seeds.generator(self.config.seed, "holdouts"))
