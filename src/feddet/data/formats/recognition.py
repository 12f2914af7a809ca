"""Decides which format a data set is in, and reads its labels."""

from typing import NoReturn, Protocol

from feddet.data import limits
from feddet.data.dataset import Labels
from feddet.data.formats import (
    bdd100k,
    box_csv,
    coco,
    cvat,
    gtsrb,
    kitti,
    label_studio,
    labelme,
    unread,
    voc,
    yolo,
)
from feddet.data.formats.yolo_names import YAML_SUFFIXES
from feddet.data.matching import ImageIndex
from feddet.data.problems import Problems, listed
from feddet.data.tree import Tree, suffix_of
from feddet.errors import FeddetError


class Format(Protocol):
    def label_files(self, tree: Tree, images: ImageIndex) -> list[str]:
        """The files that are in this format, if any."""

    def read(self, tree: Tree, images: ImageIndex, files: list[str]) -> Labels: ...


Found = dict[str, list[str]]  # label files, by format

# The formats that people convert labels to, for training. KITTI comes before YOLO, which accepts
# any text files that have images.
_CONVERTED: dict[str, Format] = {
    "coco": coco,
    "gtsrb": gtsrb,
    "voc": voc,
    "kitti": kitti,
    "yolo": yolo,
}
# The formats that they convert from, whose files they often leave in the same folder.
_ORIGINAL: dict[str, Format] = {
    "cvat": cvat,
    "label-studio": label_studio,
    "labelme": labelme,
    "bdd100k": bdd100k,
    "csv": box_csv,
}
FORMATS = _CONVERTED | _ORIGINAL
_INDEXES = ("coco", "gtsrb")  # One of their files labels many images.
_SUPPORTED = (
    "YOLO, COCO JSON, Pascal VOC, KITTI, GTSRB, CVAT XML, Label Studio JSON, LabelMe, BDD100K, or "
    "a CSV with the columns filename, class, xmin, ymin, xmax and ymax"
)


def read_labels(tree: Tree) -> tuple[str, Labels]:
    """The format's name, and what its files say."""
    images = ImageIndex(tree.images)
    others = unread.text_files(tree)
    tree.forget({file for files in others.values() for file in files})
    found = _named_by_user(tree, images, tree.chosen) if tree.chosen else _label_files(tree, images)
    if not found:
        _refuse(tree, others)
    converted = [name for name in found if name in _CONVERTED]
    # One stray XML file does not make a VOC data set.
    converted.sort(key=lambda name: (name in _INDEXES, len(found[name])), reverse=True)
    candidates = converted[:1] + [name for name in found if name in _ORIGINAL]
    best, labels = _most_complete(tree, images, {name: found[name] for name in candidates})
    for name, files in (found | others).items():
        if name != best:
            kind = f"not used: {len(files):,} files of {name} labels in a {best} data set"
            tree.problems.warn(files[0], kind)
    return best, labels


def _named_by_user(tree: Tree, images: ImageIndex, chosen: str) -> Found:
    if suffix_of(chosen) in YAML_SUFFIXES:
        return {"yolo": files} if (files := yolo.label_files(tree, images)) else {}
    for name, reader in (_ORIGINAL | {"gtsrb": gtsrb}).items():
        if chosen in reader.label_files(tree, images) and not coco.is_coco(tree, chosen):
            return {name: [chosen]}
    return {"coco": [chosen]} if suffix_of(chosen) == ".json" else {}


def _label_files(tree: Tree, images: ImageIndex) -> Found:
    found: Found = {}
    for name, reader in _CONVERTED.items():
        if (name != "yolo" or "kitti" not in found) and (files := reader.label_files(tree, images)):
            found[name] = files
    most = max(map(len, found.values()), default=0)
    # A full conversion would be preferred in any case, so the search for originals is skipped.
    if found.keys() & _INDEXES or most > max(limits.FILES_TO_SNIFF, len(tree.images) / 2):
        return found
    original = {name: reader.label_files(tree, images) for name, reader in _ORIGINAL.items()}
    claimed = set[str]().union(*original.values())
    found = {name: [file for file in found[name] if file not in claimed] for name in found}
    return {name: files for name, files in (found | original).items() if files}


def _most_complete(tree: Tree, images: ImageIndex, candidates: Found) -> tuple[str, Labels]:
    """The format with boxes on the most images, where a converted format's images count double."""
    before, on_disk = tree.problems, set(tree.images)
    read = []
    for name, files in candidates.items():
        tree.problems = Problems(before)
        labels = FORMATS[name].read(tree, images, files)
        labelled = {entry.image for entry in labels.entries if entry.boxes}
        count = len(labelled & on_disk if on_disk else labelled)
        read.append((count * (2 if name in _CONVERTED else 1), name, labels, tree.problems))
    _, name, labels, tree.problems = max(read, key=lambda each: each[0])
    return name, labels


def _refuse(tree: Tree, others: Found) -> NoReturn:
    tree.problems.raise_fatal(tree.root)
    for name, files in (others | {"VIA": unread.via_files(tree)}).items():
        if files:
            raise FeddetError(
                f"{tree.root / files[0]}: these are {name} labels. feddet does not read DOTA, "
                "VisDrone or VIA; export or convert them to COCO JSON or YOLO"
            )
    unknown = tree.files(".json", ".xml", ".csv", ".txt")
    raise FeddetError(
        f"{tree.root}: found {len(tree.images):,} images and no labels that feddet reads"
        f"{f' (not recognized: {listed(unknown, 3)})' if unknown else ''}; export them as "
        f"{_SUPPORTED}, in UTF-8. A site that has none can label itself (self_labelling.clients, "
        "or `feddet join --unlabelled`)"
    )
