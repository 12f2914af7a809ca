"""The German Traffic Sign Recognition Benchmark, in its original layout and in Kaggle's."""

import re
from collections import defaultdict

from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats.sidecars import Faults, declared_size, numbers, whole_number
from feddet.data.formats.tables import SUFFIXES, Table
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

# By ClassId.
CLASSES = (
    *(f"speed-{limit}" for limit in (20, 30, 50, 60, 70, 80)),
    *("end-speed-80", "speed-100", "speed-120", "no-overtaking", "no-truck-overtaking"),
    *("priority-at-crossing", "priority-road", "give-way", "stop", "no-vehicles", "no-trucks"),
    *("no-entry", "danger", "bend-left", "bend-right", "double-bend", "uneven-road"),
    *("slippery-road", "narrows-right", "road-works", "traffic-lights", "pedestrians"),
    *("children", "cyclists", "ice", "wild-animals", "end-all-limits", "turn-right", "turn-left"),
    *("ahead-only", "ahead-or-right", "ahead-or-left", "keep-right", "keep-left", "roundabout"),
    *("end-no-overtaking", "end-no-truck-overtaking"),
)
_NUMBERS = ("width", "height", "roix1", "roiy1", "roix2", "roiy2")
_COLUMNS = ("filename", "classid", *_NUMBERS)
_TABLE = Table({column: column for column in _COLUMNS} | {"path": "filename"}, {"roix1"}, _NUMBERS)
# The frames of one physical sign: 00007/00012_00029.ppm, or Kaggle's 7/00007_00012_00029.png.
_TRACK = re.compile(r"(.*\d{5})_\d{5}\.\w+")


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    """The official test images come with a CSV that has no classes, beside the one that has."""
    heads = {file: _TABLE.columns(tree, file) for file in tree.files(*SUFFIXES)}
    files = [file for file, head in heads.items() if head]
    return [file for file in files if "classid" in heads[file]] or files


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels = Labels(classes=list(CLASSES))
    for file in files:
        boxes = defaultdict(list)
        faults = Faults(tree, file)
        with tree.problems.reading(file):
            for line, row in _TABLE.rows(tree, file, set(_COLUMNS)):
                with faults.caught(line):
                    image, size, box = _parse(row, line)
                    boxes[images.find(image, file) or image, size].append(box)
        for (image, size), found in boxes.items():
            track = _TRACK.fullmatch(image)
            labels.entries.append(Entry(file, image, found, size, track and track[1]))
    return labels


def _parse(row: dict[str, str], line: int) -> tuple[str, tuple[float, float] | None, Box]:
    if empty := [column for column in ("filename", *_NUMBERS) if not row[column]]:
        raise MalformedError(f"no value for {', '.join(empty)}; fill in or remove the row")
    width, height, left, top, right, bottom = numbers([row[column] for column in _NUMBERS])
    if (id_ := whole_number(row["classid"], "ClassId")) >= len(CLASSES):
        raise MalformedError(f"ClassId {id_}, but GTSRB's run from 0 to {len(CLASSES) - 1}")
    box = Box(CLASSES[id_], left, top, right, bottom, line)
    return row["filename"], declared_size(width, height), box
