"""YOLO: a text file for each image, with a class id and fractions of the image's size."""

import re
import sys
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from posixpath import dirname

from feddet.data import limits
from feddet.data.dataset import FRACTIONS, Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.keypoints import Row, guess_keypoints
from feddet.data.formats.sidecars import numbers, paired, read_rows, text_labels, whole_number
from feddet.data.formats.yolo_names import Names, find_names, names_of_folders
from feddet.data.grouping import grouped
from feddet.data.matching import ImageIndex, Key, key_of, parts_of
from feddet.data.problems import MalformedError, listed, quoted
from feddet.data.splits import canonical, read_list, split_of_folder
from feddet.data.tree import Tree, suffix_of

# Past this, a coordinate is not a box slightly outside the frame but one in other units.
_LARGEST_FRACTION = 1.5
_DEEPEST = 16  # folders at the end of a path in a data.yaml that are compared
_ROWS_TO_SNIFF = 500
_EMPTY_FOLDER = re.compile(r"background|negative|empty|\bbg\b")
_DERIVED_FOLDER = re.compile(
    r"(mask|plot|pred|prediction|preview|output|result|run|vis|visuali[sz]ation|thumbnail)s?"
)
_MAY_BE_KEYPOINTS = (
    "long rows are read as polygons; if they are boxes with keypoints, add `kpt_shape` to a "
    "data.yaml"
)
_MAY_BE_POLYGONS = (
    "long rows are read as boxes with keypoints, but are too few to be sure; add `kpt_shape` to a "
    "data.yaml, or if they are polygons, export them as COCO JSON"
)

label_files = text_labels


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    by_folder = find_names(tree)
    if not by_folder:
        kind = "classes are named by their ids; add a data.yaml or classes.txt to name them"
        tree.problems.warn(".", kind)
    pairs = list(paired(tree, images, files))
    by_label_folder = names_of_folders(tree, by_folder, {dirname(file) for file, _ in pairs})
    by_names = grouped(pairs, lambda pair: by_label_folder[dirname(pair[0])])
    entries = []
    for names, members in by_names.items():
        # This is worked out at the first row that is longer than a box, so in most data sets never.
        has_keypoints = cache(partial(_has_keypoints, tree, names, [file for file, _ in members]))
        parse = partial(_parse, names, has_keypoints)
        entries += [Entry(f, image, read_rows(tree, f, parse), FRACTIONS) for f, image in members]
    splits = _splits(tree, images, by_folder.values())
    entries += _backgrounds(tree, {entry.image for entry in entries}, splits)
    classes = [name for names in by_folder.values() for name in (names.by_id or {}).values()]
    return Labels(entries, classes, splits)


def _has_keypoints(tree: Tree, names: Names | None, files: list[str]) -> bool:
    if names and names.keypoints:
        return True

    def long_rows() -> Iterator[Row]:
        for file in files:
            with suppress(MalformedError):  # reported when the file is read
                for _, line in tree.lines(file, limits.LABEL_BYTES):
                    if len(fields := line.split()) > 6 and not line.startswith("#"):
                        yield numbers(fields[1:])

    has_keypoints, is_sure = guess_keypoints(list(islice(long_rows(), _ROWS_TO_SNIFF)))
    if not is_sure:
        tree.problems.warn(files[0], _MAY_BE_POLYGONS if has_keypoints else _MAY_BE_KEYPOINTS)
    return has_keypoints


def _parse(
    names: Names | None, has_keypoints: Callable[[], bool], fields: list[str], line: int
) -> Box:
    is_polygon = len(fields) > 6 and not has_keypoints()  # A sixth field is a score or a track.
    if len(fields) < 5 or (is_polygon and len(fields) % 2 == 0):
        hint = "; keypoints need `kpt_shape` in a data.yaml" if is_polygon else ""
        raise MalformedError(
            "expected `class x y width height` or a polygon, "
            f"found {quoted(' '.join(fields))}{hint}"
        )
    name = _name(names, whole_number(fields[0], "the class"))
    values = numbers(fields[1:] if is_polygon else fields[1:5])
    if (largest := max(map(abs, values))) > _LARGEST_FRACTION:
        raise MalformedError(
            f"{largest:g} is not a fraction of the image; divide pixels by its width and height"
        )
    if is_polygon:
        return Box(name, *shapes.around(values[::2], values[1::2]), line)
    return Box(name, *shapes.centred(*values), line)


def _name(names: Names | None, id_: int) -> str:
    if names is None or names.by_id is None:
        return str(id_)
    if id_ in names.by_id:
        return names.by_id[id_]
    count = len(names.by_id)
    hint = "; if the ids start at 1, write `names: {1: ...}` in data.yaml" if id_ == count else ""
    raise MalformedError(
        f"class {id_}, but {names.file} names only {count} classes "
        f"({listed(names.by_id.values())}){hint}"
    )


def _backgrounds(tree: Tree, labelled: set[str], splits: dict[str, set[str]]) -> list[Entry]:
    """YOLO tools write no file for an image with no objects, if it lies among labelled ones."""
    folders = set(map(dirname, labelled))
    roles = set(map(split_of_folder, folders)) - {None}
    places = {_split_place(folder)[0] for folder in folders}
    declared = set[str]().union(*splits.values())

    @cache
    def is_in_a_split(folder: str) -> bool:
        """Not every folder named `train` holds training images: plots/train/ does not."""
        place, within = _split_place(folder)
        is_derived = any(map(_DERIVED_FOLDER.fullmatch, within))
        return (place in places and not is_derived) or bool(_EMPTY_FOLDER.search(folder.casefold()))

    entries = []
    for image in tree.images:
        if image not in labelled and (
            (folder := dirname(image)) in folders
            or (split_of_folder(folder) in roles and (image in declared or is_in_a_split(folder)))
        ):
            tree.problems.warn(image, "no label file, so taken to hold no objects")
            entries.append(Entry(image, image, []))
    return entries


def _split_place(folder: str) -> tuple[Key, Key]:
    """The folders down to the one that names a split, and those below it."""
    names = key_of(f"{folder}/image")[:-1]
    end = max((n for n, name in enumerate(names, 1) if split_of_folder(name)), default=0)
    return names[:end], names[end:]


def _splits(tree: Tree, images: ImageIndex, every: Iterable[Names]) -> dict[str, set[str]]:
    """The splits' images, from the folders and lists that each data.yaml names."""
    files = sorted((_plain(parts_of(file)), file) for file in tree.images + tree.files(".txt"))
    splits: dict[str, set[str]] = defaultdict(set)
    for names in every if tree.images else ():
        if names.file.startswith("../"):  # It describes a larger data set.
            continue
        folder = "" if names.file == tree.chosen else dirname(names.file)
        for split, written in ((s, path) for s, paths in names.splits.items() for path in paths):
            if not (found := _files_at(files, folder, written)):
                tree.problems.warn(names.file, "a split's images are not there", quoted(written))
            elif suffix_of(written) == ".txt":
                splits[canonical(split)] |= read_list(tree, found[0], images)
            else:
                splits[canonical(split)].update(found)
    return splits


def _files_at(files: list[tuple[str, str]], folder: str, written: str) -> list[str]:
    """The files at or under `written`. It may be from another machine, so its end is matched."""
    parts = parts_of(written)[-_DEEPEST:]
    for start in range(len(parts) or 1):
        prefix = _plain(parts_of(folder) + parts[start:])
        first, last = bisect(files, (prefix,)), bisect(files, (prefix + chr(sys.maxunicode),))
        if first < last:
            return [file for _, file in files[first:last]]
    return []


def _plain(parts: list[str]) -> str:
    return "".join(f"{part}/" for part in parts)
