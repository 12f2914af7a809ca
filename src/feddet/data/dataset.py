"""The form in which every label format is read: images, named boxes and splits."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from feddet.data.problems import Problems

DONT_CARE = "DontCare"  # in any format, a region that is ignored for every class


class Box(NamedTuple):
    name: str
    left: float
    top: float
    right: float
    bottom: float
    line: int | None = None
    ignored: bool = False  # an ignore region: DontCare, or a crowd


@dataclass(frozen=True, slots=True)
class Entry:
    """What a label file says of one image, not yet checked against it."""

    source: str  # the label file
    image: str  # the image file, or where it should have been
    boxes: list[Box]
    size: tuple[float, float] | None = None  # the (width, height) in which the boxes are measured
    group: str | None = None  # a track or drive, which is held out or trained on as a whole


FRACTIONS = (1.0, 1.0)  # the `size` of boxes that are measured in fractions of the image


@dataclass
class Labels:
    """What a format's reader returns."""

    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # declared, in the data's own order
    splits: dict[str, set[str]] = field(default_factory=dict)  # declared; name -> images

    def add(self, entries: list[Entry], split: str | None = None) -> None:
        self.entries += entries
        if split:
            self.splits.setdefault(split, set()).update(entry.image for entry in entries)


@dataclass(frozen=True, slots=True)
class Record:
    """One image, with its boxes checked against it."""

    image: str  # relative to the data set's folder
    width: int  # upright; 0 where the image is missing or unreadable
    height: int
    boxes: list[Box]  # pixels, inside the image
    group: str | None


@dataclass(frozen=True)
class Dataset:
    root: Path
    format: str
    classes: list[str]
    records: list[Record]  # each image once, in name order
    splits: dict[str, set[str]]  # name -> images
    problems: Problems

    def records_of(self, images: set[str]) -> list[Record]:
        return [record for record in self.records if record.image in images]
