"""What the readers share: parsing numbers, and pairing each image with its own label file."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from posixpath import dirname, splitext

from feddet.data import limits
from feddet.data.dataset import Box
from feddet.data.matching import LABEL_FOLDERS, ImageIndex, nearest, parts_of
from feddet.data.problems import MalformedError, quoted
from feddet.data.splits import is_list
from feddet.data.tree import Tree, stem_of

NO_IMAGE = "left out: labels with no image"
_NOT_LABELS = ("readme", "license", "licence", "classes", "predefined_classes", "_darknet")


class Faults:
    """Reports a file's faulty lines or items, and gives up on the file after too many."""

    def __init__(self, tree: Tree, file: str) -> None:
        self._problems, self._file, self._count = tree.problems, file, 0

    def add(self, error: MalformedError, line: int | None = None) -> None:
        self._problems.refuse(self._file, str(error), line)
        self._count += 1
        if self._count >= limits.FAULTS_PER_FILE:
            raise MalformedError(f"not read past {self._count} faults", line)

    @contextmanager
    def caught(self, line: int | None = None, where: str = "") -> Iterator[None]:
        """Reports a fault in the block, and goes on. Loops over rows call `add`, for speed."""
        try:
            yield
        except MalformedError as error:
            self.add(MalformedError(f"{where}: {error}") if where else error, line)


class SidecarImages:
    """Pairs label files with their images, where each file also writes its image's name."""

    def __init__(self, images: ImageIndex, files: list[str]) -> None:
        self._images = images
        self._mirrors = {dirname(file) for file in files if images.beside(file)}

    def of(self, file: str, written: str) -> str:
        """The file's own name outranks `written`, which goes stale when people rename both."""
        name, path, images = splitext(file)[0], f"{dirname(file)}/{written}", self._images
        if dirname(file) in self._mirrors:
            found = images.beside(file) or images.at(path)
        else:
            found = images.same_name(file) or images.like(path)
        return nearest(found, written or name, file) or name


def text_labels(tree: Tree, images: ImageIndex) -> list[str]:
    """The .txt files in each folder that is named for labels, or where one has an image."""
    files = [
        file
        for file in tree.files(".txt")
        if images.beside(file)
        or not (stem_of(file).casefold().startswith(_NOT_LABELS) or is_list(file))
    ]
    named = {
        folder
        for folder in set(map(dirname, files))
        if any(map(LABEL_FOLDERS.fullmatch, parts_of(folder)))
    }
    folders = named or {dirname(file) for file in files if images.same_name(file)}
    # KITTI's calib/ is neither named for labels nor beside its images.
    folders |= {dirname(file) for file in files if images.beside(file)}
    return [file for file in files if dirname(file) in folders or not (folders or tree.images)]


def paired(tree: Tree, images: ImageIndex, files: list[str]) -> Iterator[tuple[str, str]]:
    """Each label file and its image. With no images at all, the labels can still be counted."""
    beside = {file: images.beside(file) for file in files}
    # Where a folder mirrors a folder of images, the same name in another is a different image.
    mirrors = {dirname(file) for file, found in beside.items() if found}
    taken = {image for found in beside.values() for image in found}
    for file, found in beside.items():
        name = splitext(file)[0]
        if dirname(file) not in mirrors:
            found = [image for image in images.same_name(file) if image not in taken]
        image = None
        with tree.problems.reading(file):
            if not (image := nearest(found, name, file) if tree.images else name):
                tree.problems.warn(file, NO_IMAGE)
        if image:
            yield file, image


def read_rows(tree: Tree, file: str, parse: Callable[[list[str], int], Box]) -> list[Box]:
    boxes: list[Box] = []
    faults = Faults(tree, file)
    with tree.problems.reading(file):
        for number, line in tree.lines(file, limits.LABEL_BYTES):
            if line.startswith("#"):
                continue
            try:
                boxes.append(parse(line.split(), number))
            except MalformedError as error:
                faults.add(error, number)
            if len(boxes) > limits.BOXES_PER_IMAGE:
                break  # The limit is reported when the image's boxes are checked.
    return boxes


def numbers(fields: Sequence[str]) -> list[float]:
    try:
        values = list(map(float, fields))
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    hint = "; write decimals with a point" if any("," in field for field in fields) else ""
    raise MalformedError(f"expected numbers, found {quoted(' '.join(fields))}{hint}")


def declared_size(width: object, height: object) -> tuple[float, float] | None:
    """Tools write 0, or nothing, for an image whose size they could not tell."""
    across, down = numbers([str(width or 0), str(height or 0)])
    return (across, down) if across and down else None


def whole_number(field: str, what: str) -> int:
    try:
        if (value := float(field)) >= 0 and value.is_integer():
            return int(value)
    except ValueError:
        pass
    raise MalformedError(f"{what} must be a whole number from 0, not {quoted(field)}")
