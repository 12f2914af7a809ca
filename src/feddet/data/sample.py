"""The form in which training and scoring see data, whatever its format on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from feddet.boxes import NO_BOXES, Annotations
from feddet.config.model import Config
from feddet.data.classes import ClassMap
from feddet.data.dataset import Dataset, Record
from feddet.data.pixel_range import PixelRange
from feddet.federation.build import declarations
from feddet.federation.census import Census
from feddet.federation.stage import Trait


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    width: int  # after EXIF rotation, like the boxes
    height: int
    annotations: Annotations
    frame: int | None = None  # its index, where `image` is a video
    pixel_range: PixelRange | None = None  # of its data set, where that has deep images


def samples_of(
    dataset: Dataset, records: list[Record], class_map: ClassMap, pixel_range: PixelRange | None
) -> list[Sample]:
    root = dataset.root.resolve()
    return [
        Sample(root / r.image, r.width, r.height, class_map.annotations(r.boxes), None, pixel_range)
        for r in records
    ]


@dataclass(frozen=True)
class Share:
    """One client's images. Labels index the run's classes."""

    train: list[Sample]
    holdout: list[Sample]  # empty unless the sites do the scoring
    unlabelled: Sequence[int] = ()  # classes whose objects its images may hold with no box
    labels_itself: bool = False  # with the global model: `train` then has no boxes
    inbox: Path | None = None  # a folder of images and videos that may grow, in place of `train`
    inbox_size: int = 0  # the images and frames that it held when it was read

    @property
    def size(self) -> int:
        return len(self.train) + self.inbox_size

    def without_labels(self) -> "Share":
        train = [replace(sample, annotations=NO_BOXES) for sample in self.train]
        return replace(self, train=train, holdout=[], labels_itself=True)

    def with_pixel_range(self, pixel_range: PixelRange | None) -> "Share":
        train, holdout = (
            [replace(sample, pixel_range=pixel_range) for sample in samples]
            for samples in (self.train, self.holdout)
        )
        return replace(self, train=train, holdout=holdout)

    def labelling_only(self, labels: Sequence[int], class_count: int) -> "Share":
        unlabelled = [label for label in range(class_count) if label not in labels]
        train, holdout = (
            [_without(sample, unlabelled) for sample in samples]
            for samples in (self.train, self.holdout)
        )
        return Share(train, holdout, unlabelled)

    def class_boxes(self, config: Config) -> list[int]:
        labels = np.concatenate([NO_BOXES.labels, *(s.annotations.labels for s in self.train)])
        return [int(count) for count in np.bincount(labels, minlength=len(config.classes or ()))]

    def disclosed(self, config: Config) -> tuple[int, list[int]]:
        """The image count and the boxes by class that the aggregator may be told."""
        is_allowed = declarations(config).allows(Trait.IMAGE_COUNTS)
        return (self.size, self.class_boxes(config)) if is_allowed else (1, [])


def census_of(samples: Sequence[Sample]) -> Census:
    sizes = np.array([(sample.width, sample.height) for sample in samples]).reshape(-1, 2)
    boxes = [s.annotations.boxes_xyxy / max(s.width, s.height) for s in samples]
    boxes_xyxy = np.concatenate([NO_BOXES.boxes_xyxy, *boxes])
    return Census.of((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).max(1), sizes.min(1) / sizes.max(1))


def _without(sample: Sample, classes: list[int]) -> Sample:
    """Drops the boxes of `classes`, and makes the whole image an ignore region for each."""
    own = sample.annotations
    kept = ~np.isin(own.labels, classes)
    everywhere = np.tile([0, 0, sample.width, sample.height], (len(classes), 1))
    annotations = Annotations(
        own.boxes_xyxy[kept],
        own.labels[kept],
        np.vstack([own.ignore_xyxy, everywhere]),
        np.append(own.ignore_labels, classes).astype(np.int64),
    )
    return replace(sample, annotations=annotations)
