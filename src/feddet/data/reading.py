"""Reads a data set: recognizes its format, then checks the labels against the images."""

import re
import unicodedata
from pathlib import Path

from feddet.data import limits
from feddet.data.dataset import DONT_CARE, Dataset, Entry, Record
from feddet.data.formats import tables
from feddet.data.formats.recognition import read_labels
from feddet.data.formats.sidecars import NO_IMAGE
from feddet.data.formats.yolo_names import YAML_SUFFIXES, root_of
from feddet.data.geometry import mark_fractions, repaired_boxes
from feddet.data.images import UnreadableImageError, read_header
from feddet.data.matching import LABEL_FOLDERS
from feddet.data.problems import Problems, listed, quoted
from feddet.data.splits import find_splits
from feddet.data.tree import Tree
from feddet.errors import FeddetError

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Roboflow's augmented copies of one photograph.
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\.\w+$")


def read_dataset(path: Path) -> Dataset:
    """Faults in the files are returned in `problems`. Only a path with no data set raises."""
    tree = _tree_at(path.expanduser())
    name, labels = read_labels(tree)
    records = _records(tree, mark_fractions(labels.entries))
    classes = _classes(labels.classes, records, tree.problems)
    splits = find_splits(tree, {record.image for record in records}, labels.splits)
    return Dataset(tree.root, name, classes, records, splits, tree.problems)


def read_trainable(path: Path) -> Dataset:
    """Raises the first fault that would stop training."""
    dataset = read_dataset(path)
    dataset.problems.raise_fatal(dataset.root)
    return dataset


def _tree_at(path: Path) -> Tree:
    if path.is_dir():
        return Tree(path)
    if not path.exists():
        raise FeddetError(f"{path}: no such folder; give the folder that holds images and labels")
    if path.suffix.lower() in YAML_SUFFIXES:
        root = root_of(path)
    elif path.suffix.lower() in (".json", ".xml", *tables.SUFFIXES):
        folder = path.absolute().parent
        root = folder.parent if LABEL_FOLDERS.fullmatch(folder.name.casefold()) else folder
    else:
        raise FeddetError(
            f"{path} is a file; give a folder (unpack an archive), a data.yaml, or the JSON, XML "
            "or CSV file that labels the images"
        )
    path, root = path.absolute(), root.absolute()
    return Tree(root, str(path.relative_to(root) if root in path.parents else path))


def _records(tree: Tree, entries: list[Entry]) -> list[Record]:
    problems, on_disk = tree.problems, set(tree.images)
    any_image = any(entry.image in on_disk for entry in entries)
    if not any_image and (entries or not any(problem.fatal for problem in problems)):
        problems.refuse(".", _why_empty(tree, entries))
    first: dict[str, Entry] = {}
    records = []
    for entry in entries:
        if any_image and entry.image not in on_disk:
            problems.warn(entry.source, NO_IMAGE, entry.image)
        elif (earlier := first.setdefault(entry.image, entry)) is entry:
            records.append(_record(tree, entry, has_image=any_image))
        elif sorted(box[:5] for box in earlier.boxes) != sorted(box[:5] for box in entry.boxes):
            message = f"{entry.image} has other labels in {earlier.source}; keep one set"
            problems.refuse(entry.source, message)
    for image in tree.images if any_image else ():
        if image not in first:
            problems.warn(image, "left out: an image with no labels")
    return sorted(records, key=lambda record: record.image)


def _why_empty(tree: Tree, entries: list[Entry]) -> str:
    named = [entry.image for entry in entries[:1]]
    named += [problem.file for problem in tree.problems if problem.kind == NO_IMAGE]
    if named and tree.images:
        return (
            f"{len(tree.images):,} images are here, but no name matches: there are labels for "
            f"{named[0]}, and the first image is {tree.images[0]}; restore the images' names, or "
            "give the folder that holds the right ones"
        )
    if not entries:
        return f"none of the {len(tree.images):,} images has labels; export them again"
    return (
        f"the images are missing for all {len(entries):,} sets of labels; "
        "give the folder that holds both images and labels"
    )


def _record(tree: Tree, entry: Entry, *, has_image: bool) -> Record:
    header, boxes = None, []
    try:
        header = read_header(tree.root / entry.image) if has_image else None
    except UnreadableImageError as error:
        tree.problems.refuse(entry.image, error.advice)
    with tree.problems.reading(entry.source):
        boxes = repaired_boxes(entry, header, tree.problems)
    copy = ".rf." in entry.image and _ROBOFLOW_COPY.search(entry.image)
    width, height = header[:2] if header else (0, 0)
    return Record(entry.image, width, height, boxes, copy[1] if copy else entry.group)


def _classes(declared: list[str], records: list[Record], problems: Problems) -> list[str]:
    """The declared classes, then the others by name. Spellings that differ in case are one."""
    used = {box.name for record in records for box in record.boxes}
    # An accent is one character or two, by the keyboard. Where both occur, they are one class.
    composed = {n: unicodedata.normalize("NFC", n) for n in (*declared, *used)}
    respelled = {name: form for name, form in composed.items() if name != form and form in composed}
    for record in records if respelled else ():
        record.boxes[:] = [
            box._replace(name=respelled.get(box.name, box.name)) for box in record.boxes
        ]
    declared, used = [respelled.get(n, n) for n in declared], {respelled.get(n, n) for n in used}
    by_folded: dict[str, str] = {}
    for name in declared + sorted(
        used, key=lambda n: (len(n) if n.isdigit() else 99, n.lower(), n)
    ):
        if (first := by_folded.setdefault(name.casefold(), name)) != name:
            problems.warn(".", "repaired: two spellings of one class", f"{first}, {name}")
    by_folded.pop(DONT_CARE.casefold(), None)
    for name in filter(_CONTROL_CHARACTER.search, by_folded.values()):
        problems.refuse(".", f"the class name {quoted(name)} has a control character; rename it")
    if len(by_folded) > limits.CLASSES:
        problems.refuse(".", f"past the limit of {limits.CLASSES:,} classes")
    used = {name.casefold() for name in used}
    if unused := [name for folded, name in by_folded.items() if folded not in used]:
        problems.warn(".", "classes with no boxes", listed(unused))
    return list(by_folded.values())
