"""Sites number their classes differently, so a run matches them by name."""

from collections.abc import Iterable, Mapping

import numpy as np

from feddet.boxes import EVERY_CLASS, Annotations, Floats, Ints
from feddet.data.dataset import DONT_CARE, Box


def renamed(names: Iterable[str], rename: Mapping[str, str]) -> list[str]:
    """The distinct names that are left after `rename`, in order."""
    to = {theirs.casefold(): ours for theirs, ours in rename.items()}
    distinct: dict[str, str] = {}
    for name in names:
        ours = to.get(name.casefold(), name)
        distinct.setdefault(ours.casefold(), ours)
    distinct.pop(DONT_CARE.casefold(), None)
    return list(distinct.values())


class ClassMap:
    """Maps the class names in a data set to indices into the run's classes."""

    def __init__(self, classes: list[str], rename: Mapping[str, str]) -> None:
        ours = {name.casefold(): label for label, name in enumerate(classes)}
        ours[DONT_CARE.casefold()] = EVERY_CLASS
        self._labels: dict[str, int | None] = {
            **ours,
            **{theirs.casefold(): ours.get(name.casefold()) for theirs, name in rename.items()},
        }

    def label(self, name: str) -> int | None:
        """None for a class that is background to this run."""
        return self._labels.get(name.casefold())

    def annotations(self, boxes: list[Box]) -> Annotations:
        objects: list[tuple[Box, int]] = []
        regions: list[tuple[Box, int]] = []
        for box in boxes:
            if (label := self.label(box.name)) is not None:
                (regions if box.ignored or label == EVERY_CLASS else objects).append((box, label))
        return Annotations(*_arrays(objects), *_arrays(regions))


def _arrays(labelled: list[tuple[Box, int]]) -> tuple[Floats, Ints]:
    boxes_xyxy = np.array([box[1:5] for box, _ in labelled], np.float64).reshape(-1, 4)
    return boxes_xyxy, np.array([label for _, label in labelled], np.int64)
