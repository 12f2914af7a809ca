"""Pascal VOC: an XML file for each image. roLabelImg and LabelMe's web tool write variants."""

import math
import re
import sys
from contextlib import suppress
from posixpath import dirname
from xml.etree.ElementTree import Element

from feddet.data import limits
from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.documents import parse_xml, text_at
from feddet.data.formats.sidecars import SidecarImages, declared_size, numbers
from feddet.data.matching import LABEL_FOLDERS, ImageIndex, parts_of
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")  # in radians


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    """The XML files in each folder that is named for labels, or where one has an image."""
    files = tree.files(".xml")
    folders = {
        dirname(file)
        for file in files
        if images.same_name(file) or any(map(LABEL_FOLDERS.fullmatch, parts_of(dirname(file))))
    }
    return [file for file in files if dirname(file) in folders or not folders]


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels, own = Labels(), SidecarImages(images, files)
    for file in files:
        with tree.problems.reading(file):
            root, lines = parse_xml(tree.bytes(file, limits.LABEL_BYTES))
            if root.tag != "annotation":
                tree.problems.warn(file, "left out: XML that is not Pascal VOC")
                continue
            image = own.of(file, text_at(root, "filename"))
            boxes = []
            for element in root.findall("object")[: limits.BOXES_PER_IMAGE + 1]:
                try:
                    if element.findtext("deleted") != "1":
                        boxes.append(_box(element, lines[element]))
                except MalformedError as error:
                    tree.problems.refuse(file, str(error), lines[element])
            labels.entries.append(Entry(file, image, boxes, _size(root)))
    return labels


def _box(element: Element, line: int) -> Box:
    name, corners = text_at(element, "name"), _corners(element)
    if not name or not corners:
        raise MalformedError(f"an <object> needs a <name>, and a <bndbox> of {', '.join(_CORNERS)}")
    return Box(sys.intern(name), *shapes.rotated(corners, _degrees(element)), line)


def _corners(element: Element) -> shapes.Corners | None:
    for holder in ("bndbox", "segm/box"):
        if all(values := [text_at(element, f"{holder}/{corner}") for corner in _CORNERS]):
            left, top, right, bottom = numbers(values)
            return left, top, right, bottom
    if all(values := [text_at(element, f"robndbox/{name}") for name in _TURNED]):
        x, y, width, height, radians = numbers(values)
        return shapes.rotated(shapes.centred(x, y, width, height), math.degrees(radians % math.tau))
    # An outline's tags are such as <x1>, <x_left_top>, or <x> within <pt>.
    outline = [*element.iterfind("polygon//*"), *element.iterfind("robndbox/*")]
    xs, ys = (numbers([p.text or "" for p in outline if p.tag[0] == axis]) for axis in "xy")
    return shapes.around(xs, ys) if len(xs) == len(ys) > 1 else None


def _degrees(element: Element) -> float:
    """CVAT gives a box's rotation as an attribute: an element, or text in its LabelMe export."""
    if (attributes := element.find("attributes")) is None:
        return 0
    written = re.findall(r"\brotation=([^,\s]+)", attributes.text or "")
    written += [text_at(a, "value") for a in attributes if text_at(a, "name") == "rotation"]
    with suppress(MalformedError):  # A user's own attribute of that name may be a word.
        return sum(numbers(written[:1]))
    return 0


def _size(root: Element) -> tuple[float, float] | None:
    return declared_size(
        text_at(root, "size/width") or text_at(root, "imagesize/ncols"),
        text_at(root, "size/height") or text_at(root, "imagesize/nrows"),
    )
