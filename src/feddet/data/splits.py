"""Which images are for training, validation and testing: from lists, or else from folder names."""

import re
from collections import defaultdict
from functools import cache
from posixpath import dirname

from feddet.data import limits
from feddet.data.matching import ImageIndex, nearest, parts_of
from feddet.data.problems import quoted
from feddet.data.tree import Tree, stem_of

_ROLES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT_FOLDER = re.compile(rf"(?:final_|obj_)?({'|'.join(_ROLES)})(?:_?\d{{4}}|_data|_?set)?")
# VOC's lists for other tasks than detection.
_OTHER_TASKS = {"segmentation", "layout", "action"}


def canonical(name: str) -> str:
    """`val` for `Valid` and `val2017`; other names are kept."""
    match = _SPLIT_FOLDER.fullmatch(name.casefold())
    return _ROLES[match[1]] if match else name


def role_of(name: str) -> str | None:
    """`train`, `val` or `test`, for a split with a name such as `drives_val`."""
    words = re.findall(r"[a-z]+", name.casefold())
    return next((_ROLES[word] for word in reversed(words) if word in _ROLES), None)


@cache
def split_of_folder(folder: str) -> str | None:
    names = map(canonical, reversed(parts_of(folder)))
    return next((name for name in names if name in _ROLES), None)


def split_of_file(file: str) -> str | None:
    """For a file that labels many images, such as `det_val.json` or `train/_annotations.csv`."""
    return role_of(stem_of(file)) or split_of_folder(dirname(file))


def is_list(file: str) -> bool:
    """Whether a text file lists a split's images, as train.txt and VOC's ImageSets do."""
    folders = parts_of(dirname(file))
    if "imagesets" in folders:
        return _OTHER_TASKS.isdisjoint(folders)
    return stem_of(file).casefold() in _ROLES


def read_list(tree: Tree, file: str, images: ImageIndex) -> set[str]:
    members = set()
    beside = [part for part in parts_of(dirname(file)) if part not in ("imagesets", "main")]
    with tree.problems.reading(file):
        for number, line in tree.lines(file, limits.INDEX_BYTES):
            found = images.at("/".join([*beside, line])) or images.like(line)
            if image := nearest(found, line, file):
                members.add(image)
            elif re.fullmatch(r"\S+\s+(-1|0|1)", line):  # VOC's list for one class
                return set()
            else:
                kind = "left out: a listed image with no file or no labels"
                tree.problems.warn(file, kind, quoted(line), number)
        if not members:
            tree.problems.warn(file, "not used: a split's list with none of the labelled images")
    return members


def find_splits(tree: Tree, images: set[str], declared: dict[str, set[str]]) -> dict[str, set[str]]:
    """The declared splits, or else those in list files. Folder names fill in any missing role."""
    splits = {name: found for name, members in declared.items() if (found := members & images)}
    splits = splits or _from_lists(tree, images)
    roles = set(map(role_of, splits))
    for image in sorted(images.difference(*splits.values())):
        if (name := split_of_folder(dirname(image))) and name not in roles:
            splits.setdefault(name, set()).add(image)
    return splits


def _from_lists(tree: Tree, images: set[str]) -> dict[str, set[str]]:
    lists = list(filter(is_list, tree.files(".txt")))
    index = ImageIndex(sorted(images) if lists else ())
    splits: dict[str, set[str]] = defaultdict(set)
    for file in lists:
        if not index.beside(file):  # test.txt may be the labels of test.jpg
            splits[canonical(stem_of(file))] |= read_list(tree, file, index)
    # KITTI's test.txt lists the unlabelled frames in testing/, which have the same names.
    both = splits["test"] & (splits["train"] | splits["val"])
    splits["test"] -= {image for image in both if "training" in parts_of(dirname(image))}
    return {name: members for name, members in splits.items() if members}
