"""The files that name a YOLO data set's classes and splits. They are data: nothing in them runs."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from posixpath import basename, dirname

import yaml

from feddet.data import limits
from feddet.data.formats.sidecars import whole_number
from feddet.data.problems import MalformedError, listed
from feddet.data.splits import split_of_folder
from feddet.data.tree import Tree, suffix_of

YAML_SUFFIXES = (".yaml", ".yml")
_BY_PREFERENCE = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")


@dataclass(frozen=True, eq=False)
class Names:
    file: str
    by_id: dict[int, str] | None  # None where the file is at fault, which has been reported
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders and lists, as written
    keypoints: bool = False  # whether `kpt_shape` says that keypoints follow each box


def find_names(tree: Tree) -> dict[str, Names]:
    """The class names in each folder. Each site's folder may number its classes in its own way."""
    files = [
        *tree.files(*YAML_SUFFIXES),
        *(file for file in tree.files(".txt") if basename(file).casefold() == "classes.txt"),
        *tree.files(".names", ".labels"),
    ]
    if tree.chosen:
        files = [tree.chosen]
    elif not files:  # The user may have named one split, or one site, of a larger data set.
        beside = (f"../{name}" for name in _BY_PREFERENCE)
        files = [file for file in beside if (tree.root / file).is_file()][:1]
    found: dict[str, Names] = {}
    for file in sorted(files, key=lambda file: basename(file).casefold() not in _BY_PREFERENCE[:3]):
        names: Names | None = Names(file, None)
        with tree.problems.reading(file):
            names = _read(tree, file)
        if names and (first := found.setdefault(dirname(file), names)).by_id != names.by_id:
            tree.problems.warn(file, "not used: other class names", f"than {first.file}'s")
    return found


def names_of_folders(
    tree: Tree, by_folder: dict[str, Names], folders: set[str]
) -> dict[str, Names | None]:
    """For each folder of labels, the nearest names above it, or else those that all files give."""
    first = next(iter(by_folder.values()), None)
    agreed = first if first and all(n.by_id == first.by_id for n in by_folder.values()) else None

    @cache
    def nearest(folder: str) -> Names | None:
        return by_folder.get(folder) or above(folder)

    def above(folder: str) -> Names | None:
        return nearest(dirname(folder)) if folder.strip("/") else agreed

    found = {folder: nearest(folder) for folder in sorted(folders)}
    in_splits = {names: folder for folder, names in found.items() if split_of_folder(folder)}
    used = set(found.values())
    for folder, own in by_folder.items():
        if own in used and (outer := above(folder)) and own.by_id != outer.by_id:
            if split_of_folder(folder) and outer in in_splits and _disagree(own, outer):
                tree.problems.refuse(
                    own.file,
                    f"{folder} and {in_splits[outer]} would number their classes differently, by "
                    f"this file and by {outer.file}; remove the wrong one, or give each its own",
                )
            else:
                tree.problems.warn(own.file, "used in place of other class names", outer.file)
    if by_folder and (nameless := [folder for folder, names in found.items() if not names]):
        files = listed((names.file for names in by_folder.values()), 3)
        message = f"has no class names, and those in {files} differ; copy the right file here"
        tree.problems.refuse(nameless[0] or ".", message)
    return found


def _disagree(one: Names, other: Names) -> bool:
    """Whether an id has two names. A list that only goes on further is no conflict."""
    ours, theirs = one.by_id or {}, other.by_id or {}
    return any(ours[id_].casefold() != theirs[id_].casefold() for id_ in ours.keys() & theirs)


def root_of(file: Path) -> Path:
    """The folder that a data.yaml describes: its `path`, if that is on this machine."""
    try:
        written = _parse_yaml(file.read_bytes()[: limits.NAMES_BYTES]).get("path")
    except (MalformedError, OSError):  # reported when the file is read
        return file.parent
    if isinstance(written, str) and os.path.isdir(file.parent / written):  # noqa: PTH112
        return file.parent / written
    return file.parent


def _read(tree: Tree, file: str) -> Names | None:
    if suffix_of(file) not in YAML_SUFFIXES:
        lines = tree.text(file, limits.NAMES_BYTES).strip().splitlines()
        return Names(file, {id_: name.strip() for id_, name in enumerate(lines) if name.strip()})
    document = _parse_yaml(tree.bytes(file, limits.NAMES_BYTES))
    names = document.get("names")
    if names is None:
        return None
    by_id = _by_id(names)
    if document.get("download"):
        tree.problems.warn(file, "`download` is never run")
    if document.get("nc", count := str(len(by_id))) != count:
        tree.problems.warn(file, "`nc` is not the number of `names`", f"using the {count} names")
    splits = {}
    for split in ("train", "val", "valid", "validation", "test"):
        written = document.get(split) or []
        paths = written if isinstance(written, list) else [written]
        if not all(isinstance(path, str) for path in paths):
            raise MalformedError(f"`{split}` must be a path or a list of paths")
        splits[split] = [str(path) for path in paths if path not in ("null", "~", "None")]
    return Names(file, by_id, splits, keypoints="kpt_shape" in document)


def _parse_yaml(content: bytes) -> dict[str, object]:
    try:
        # BaseLoader builds only strings, lists and maps: a tag does nothing, and `no` is a name.
        document = yaml.load(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise MalformedError(f"not valid YAML ({error.problem})", line) from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise MalformedError("not valid YAML in UTF-8") from error
    return document if isinstance(document, dict) else {}


def _by_id(names: object) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(id_): name for id_, name in enumerate(names)}
    if isinstance(names, dict) and all(isinstance(n, str) and n.strip() for n in names.values()):
        by_id = {whole_number(id_, "a class id"): name.strip() for id_, name in names.items()}
        return dict(sorted(by_id.items()))
    raise MalformedError("`names` must be a list of class names, or a map from ids to names")
