"""A CSV with a box in each row: TensorFlow's in pixels, and Open Images' in fractions."""

from collections.abc import Callable
from functools import cache
from itertools import dropwhile
from posixpath import basename

from feddet.data import limits
from feddet.data.dataset import FRACTIONS, Box, Entry, Labels
from feddet.data.formats.shapes import around
from feddet.data.formats.sidecars import NO_IMAGE, Faults, declared_size, numbers
from feddet.data.formats.tables import SUFFIXES, Table, rows_of
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError, quoted
from feddet.data.splits import split_of_file
from feddet.data.tree import Tree

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MORE_CORNERS = ("x3", "y3", "x4", "y4")  # of a quadrilateral, which starts with x1, y1, x2, y2
_HEADINGS = {
    "filename": "filename imagepath imagename image file path imageid frame",
    "class": "classname class labelname label category name classid",
    "xmin": "xmin x1 left",
    "ymin": "ymin y1 top",
    "xmax": "xmax x2 right",
    "ymax": "ymax y2 bottom",
    "width": "imagewidth width",
    "height": "imageheight height",
    "crowd": "isgroupof iscrowd",
    **{column: column for column in _MORE_CORNERS},
}
_TABLE = Table(
    {heading: column for column, every in _HEADINGS.items() for heading in every.split()},
    marks=set(_CORNERS),
    numeric=(*_CORNERS, *_MORE_CORNERS, "width", "height"),
)
_MACHINE_IDS = ("/m/", "/g/")  # how Open Images names its classes

_ClassName = Callable[[str], str]  # from what a row has in its class column


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    return [file for file in tree.files(*SUFFIXES) if _TABLE.columns(tree, file)]


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels, by_id = Labels(), _descriptions(tree)

    @cache
    def name_of(written: str) -> str:
        if written not in by_id and written.startswith(_MACHINE_IDS):
            kind = "a class is named by its id; add Open Images' class-descriptions CSV to name it"
            tree.problems.warn(".", kind, written)
        return by_id.get(written, written)

    for file in files:
        with tree.problems.reading(file):
            labels.add(_entries(tree, images, file, name_of), split_of_file(file))
    return labels


def _entries(tree: Tree, images: ImageIndex, file: str, name_of: _ClassName) -> list[Entry]:
    entries: dict[str, Entry] = {}
    paths: dict[str, str | None] = {}  # by the name as written
    faults = Faults(tree, file)
    for line, row in _TABLE.rows(tree, file, {"filename", "class"}):
        try:
            if not (written := row["filename"]):
                raise MalformedError("no value for filename; fill in or remove the row")
            if written not in paths:
                paths[written] = images.find(written, file) if tree.images else written
            if path := paths[written]:
                if path not in entries:
                    entries[path] = Entry(file, path, [], _size(row))
                if box := _box(row, line, name_of):
                    entries[path].boxes.append(box)
        except MalformedError as error:
            faults.add(error, line)
    # People download a few thousand of Open Images' two million, so the rest get one warning.
    missing = [written for written, path in paths.items() if not path]
    if missing and not entries:
        return [Entry(file, missing[0], [])]
    if missing:
        tree.problems.warn(file, NO_IMAGE, f"{len(missing):,}, such as {quoted(missing[0])}")
    return list(entries.values())


def _box(row: dict[str, str], line: int, name_of: _ClassName) -> Box | None:
    """None for a row with no class and no corners, which lists an image with no objects."""
    if empty := [column for column in ("class", *_CORNERS) if not row[column]]:
        if len(empty) > len(_CORNERS):
            return None
        raise MalformedError(f"no value for {', '.join(empty)}; fill in or remove the row")
    left, top, right, bottom = corners = numbers([row[corner] for corner in _CORNERS])
    if row.get("x3"):
        corners += numbers([row.get(corner, "") for corner in _MORE_CORNERS])
        left, top, right, bottom = around(corners[::2], corners[1::2])
    crowd = row.get("crowd", "").casefold() in ("1", "1.0", "true", "yes")
    return Box(name_of(row["class"]), left, top, right, bottom, line, crowd)


def _size(row: dict[str, str]) -> tuple[float, float] | None:
    if row["class"].startswith(_MACHINE_IDS):
        return FRACTIONS
    size = declared_size(row.get("width", ""), row.get("height", ""))
    if size and all(row[corner] for corner in _CORNERS):
        left, top, right, bottom = numbers([row[corner] for corner in _CORNERS])
        # Some tables give the box's own size under the same headings.
        if abs(right - left - size[0]) <= 1 and abs(bottom - top - size[1]) <= 1:
            return None
    return size


def _descriptions(tree: Tree) -> dict[str, str]:
    """Open Images' names by id, from class-descriptions-boxable.csv or FiftyOne's classes.csv."""
    by_id = {}
    for file in (*tree.files(*SUFFIXES), *tree.not_chosen):
        if "class" in basename(file).casefold() and b"/m/" in tree.start_of(file, limits.MIB):
            with tree.problems.reading(file):
                lines = tree.streamed(file, limits.LABEL_BYTES)
                for _, cells in rows_of(dropwhile(lambda line: "/m/" not in line, lines)):
                    ids = [cell for cell in cells if cell.startswith(_MACHINE_IDS)]
                    if ids and (name := next((c for c in cells if c and c not in ids), None)):
                        by_id[ids[0]] = name
    return by_id
