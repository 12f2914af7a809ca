"""KITTI's object labels, one file for each image, and its tracking labels, one for each drive."""

import sys
from collections import defaultdict
from contextlib import suppress
from posixpath import basename, splitext

from feddet.data import limits
from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats.sidecars import numbers, paired, read_rows, text_labels, whole_number
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree, stem_of

_FIELDS = (15, 16)  # the last, a score, is optional
_TRACKING_FIELDS = (17, 18)  # frame and track come first


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    files = text_labels(tree, images)
    if not files:
        tracking = (file for file in tree.files(".txt") if stem_of(file).casefold() == "labels")
        return [file for file in tracking if _is_tracking(_first_row(tree, file))]
    # A vote, so that one bad file is reported as such, and does not change the format.
    rows = filter(None, (_first_row(tree, file) for file in files))
    votes = [
        _is_tracking(row) or (len(row) >= 8 and _is_word(row[0]))
        for row, _ in zip(rows, range(limits.FILES_TO_SNIFF), strict=False)
    ]
    in_kitti_folder = "label_2/" in files[0].casefold() and not any(
        tree.files(".yaml", ".yml", ".names")
    )
    return files if in_kitti_folder or 2 * sum(votes) > len(votes) else []


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    if _is_tracking(_first_row(tree, files[0])):
        return Labels([entry for file in files for entry in _read_drive(tree, images, file)])
    drives = _drives(tree)
    return Labels(
        [
            Entry(file, image, read_rows(tree, file, _parse), group=drives.get(stem_of(file)))
            for file, image in paired(tree, images, files)
        ]
    )


def _parse(fields: list[str], line: int) -> Box:
    if len(fields) not in _FIELDS:
        raise MalformedError(
            f"{len(fields)} fields, but a KITTI label has 15: a class with no spaces, 3 numbers, "
            "left, top, right, bottom, and 7 numbers"
        )
    _, _, _, left, top, right, bottom = numbers(fields[1:8])
    return Box(sys.intern(fields[0]), left, top, right, bottom, line)


def _read_drive(tree: Tree, images: ImageIndex, file: str) -> list[Entry]:
    frames = defaultdict(list)
    entries = []
    with tree.problems.reading(file):
        for number, line in tree.lines(file, limits.LABEL_BYTES):
            fields = line.split()
            try:
                frames[whole_number(fields[0], "the frame")].append(_parse(fields[2:], number))
            except MalformedError as error:
                raise MalformedError(f"after frame and track: {error}", number) from error
        drive = splitext(file)[0]
        for frame, boxes in frames.items():
            name = f"{drive}/{frame:06d}"
            # labels.txt is beside its frames; label_02/0001.txt mirrors image_02/0001/.
            found = images.like(name) if basename(drive) == "labels" else images.at(name)
            entries.append(Entry(file, found[0] if found else name, boxes, group=drive))
    return entries


def _drives(tree: Tree) -> dict[str, str]:
    """Each frame's drive, where the development kit's two mapping files are in the data set."""
    by_name = {basename(file): file for file in tree.files(".txt")}
    mapping, order = by_name.get("train_mapping.txt"), by_name.get("train_rand.txt")
    if mapping and order:
        with tree.problems.reading(order):
            try:
                drives = {n: line.split()[1] for n, line in tree.lines(mapping, limits.LABEL_BYTES)}
                lines = tree.text(order, limits.LABEL_BYTES).replace(",", " ").split()
                return {f"{frame:06d}": drives[int(line)] for frame, line in enumerate(lines)}
            except (LookupError, ValueError) as error:
                raise MalformedError(f"does not match {mapping}; restore or remove both") from error
    return {}


def _first_row(tree: Tree, file: str) -> list[str]:
    with suppress(MalformedError):  # reported when the file is read
        for _, line in tree.lines(file, limits.LABEL_BYTES):
            if not line.startswith("#"):
                return line.split()
    return []


def _is_tracking(row: list[str]) -> bool:
    return len(row) in _TRACKING_FIELDS and row[0].isdigit() and _is_word(row[2])


def _is_word(field: str) -> bool:
    return field[0].isalpha()
