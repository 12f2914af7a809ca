"""COCO JSON, as COCO, CVAT, Roboflow and Label Studio write it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from posixpath import dirname
from typing import Annotated

from pydantic import Field, FiniteFloat, TypeAdapter

from feddet.data import limits
from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.documents import Many, Name, Text, read_json, validated
from feddet.data.formats.label_studio import Uploads
from feddet.data.formats.sidecars import declared_size
from feddet.data.geometry import are_fractions
from feddet.data.images import UnreadableImageError, read_header
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError, quoted
from feddet.data.splits import canonical, role_of, split_of_folder
from feddet.data.tree import Tree, stem_of

Id = Annotated[int | Text, Field(union_mode="left_to_right")]  # so that "7" is 7
_USUAL_NAME = re.compile(r"instances_.*|.*\.coco")
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


@dataclass(slots=True)
class _Image:
    id: Id
    file_name: Name
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


@dataclass(slots=True)
class _Annotation:
    image_id: Id
    category_id: Id
    bbox: Annotated[list[FiniteFloat], Field(max_length=5)] | None = None
    iscrowd: bool | None = None
    segmentation: object = None
    attributes: object = None


@dataclass(slots=True)
class _Category:
    id: Id
    name: Name
    supercategory: object = None


@dataclass(slots=True)
class _Document:
    images: Many[_Image]
    annotations: Many[_Annotation]
    categories: Many[_Category]
    info: object = None


_POLYGONS = TypeAdapter(list[Annotated[list[FiniteFloat], Field(min_length=4)]])
_ANGLE = TypeAdapter(FiniteFloat)


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    files = (file for file in tree.files(".json") if not stem_of(file).startswith(_OTHER_TASKS))
    return [file for file in files if is_coco(tree, file)]


def is_coco(tree: Tree, file: str) -> bool:
    if _USUAL_NAME.fullmatch(stem_of(file)):  # even if a failed export left it empty
        return True
    try:
        content = tree.bytes(file, limits.INDEX_BYTES)
    except MalformedError:
        return True  # so that reading it reports why
    is_list = content[:64].lstrip().startswith(b"[")  # as Label Studio's tasks are, not COCO
    marks = b'"images"' in content and (b'"file_name"' in content or b'"bbox"' in content)
    return marks and not is_list


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels, uploads = Labels(), Uploads(tree, images)
    for file in files:
        with tree.problems.reading(file):
            document = validated(read_json(tree, file), _Document, "COCO detection labels")
            finder = uploads if _is_label_studios(document) else images
            labels.add(_entries(tree, finder, file, document), _split(file))
            labels.classes += _classes(document)
    return labels


def _entries(
    tree: Tree, images: ImageIndex | Uploads, file: str, document: _Document
) -> list[Entry]:
    names = {category.id: category.name for category in document.categories}
    boxes: dict[int | str, list[Box]] = {image.id: [] for image in document.images}
    if len(boxes) < len(document.images):
        raise MalformedError("two images have one id; give each its own")
    if any(names[category.id] != category.name for category in document.categories):
        raise MalformedError("two categories have one id; give each its own")
    paths = {}
    for image in document.images:
        with tree.problems.reading(file):
            paths[image.id] = images.find(image.file_name, file) or image.file_name
    stretches = _turn_upright(tree, document, paths) if _is_label_studios(document) else {}
    for index, annotation in enumerate(document.annotations):
        where = f"annotations[{index}]"
        if annotation.image_id not in boxes:
            tree.problems.warn(file, "left out: a box on an image that `images` lacks", where)
        elif (name := names.get(annotation.category_id)) is None:
            id_ = quoted(annotation.category_id)
            tree.problems.refuse(file, f"{where}: category_id {id_} is not in `categories`")
        elif corners := _corners(annotation):
            if annotation.segmentation and (stretch := stretches.get(annotation.image_id)):
                left, top, right, bottom = corners
                corners = left * stretch, top / stretch, right * stretch, bottom / stretch
            boxes[annotation.image_id].append(Box(name, *corners, None, bool(annotation.iscrowd)))
        elif len(annotation.bbox or ()) == 5:
            advice = "tools differ on its origin and its angle's unit, so add the box's polygon"
            raise MalformedError(f"{where}: a bbox of five numbers is a rotated box; {advice}")
        else:
            tree.problems.refuse(file, f"{where}: needs a bbox [x, y, width, height] or a polygon")
    if are_fractions(box for found in boxes.values() for box in found):
        # They are not scaled here, since those who write fractions often write YOLO's centres.
        raise MalformedError(
            "every bbox is within 0 to 1, and so is not in pixels; "
            "write each as [left, top, width, height] in pixels"
        )
    return [
        Entry(file, paths[image.id], boxes[image.id], declared_size(image.width, image.height))
        for image in document.images
        if image.id in paths
    ]


def _is_label_studios(document: _Document) -> bool:
    return isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"


def _turn_upright(tree: Tree, document: _Document, paths: dict[Id, str]) -> dict[Id, float]:
    """Label Studio declares a photo's stored size, but its boxes are in the upright frame.

    This corrects the size. Polygons were scaled by the wrong one, so it also returns the factor
    by which each such image's polygons must be widened, and flattened.
    """
    stretches = {}
    for image in document.images:
        with suppress(UnreadableImageError):  # reported when the image is checked
            if image.width and image.height and image.id in paths:
                header = read_header(tree.root / paths[image.id])
                is_stored = (image.width - image.height) * (header.width - header.height) < 0
                if header.orientation >= 5 and is_stored:
                    image.width, image.height = image.height, image.width
                    stretches[image.id] = image.width / image.height
    return stretches


def _corners(annotation: _Annotation) -> shapes.Corners | None:
    match annotation.bbox:
        case [x, y, width, height]:
            corners = x, y, x + width, y + height
            return shapes.rotated(corners, _degrees(annotation))
        case None | [] | [_, _, _, _, _]:
            with suppress(ValueError):
                polygons = _POLYGONS.validate_python(annotation.segmentation)
                xs = [x for polygon in polygons for x in polygon[::2]]
                return shapes.around(xs, [y for polygon in polygons for y in polygon[1::2]])
    return None


def _degrees(annotation: _Annotation) -> float:
    """CVAT's rotation of a box. The bbox of a polygon or a mask is already around it."""
    if isinstance(annotation.attributes, dict) and not annotation.segmentation:
        with suppress(ValueError):  # A user's own attribute of that name may be a word.
            return _ANGLE.validate_python(annotation.attributes.get("rotation", 0))
    return 0


def _classes(document: _Document) -> list[str]:
    """Roboflow adds the project's name as a parent of all categories. It is not a class."""
    used = {annotation.category_id for annotation in document.annotations}
    parents = {c.supercategory for c in document.categories if isinstance(c.supercategory, str)}
    return [
        category.name
        for category in document.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    ]


def _split(file: str) -> str | None:
    name = canonical(re.sub(r"^(instances|annotations)_", "", stem_of(file), flags=re.IGNORECASE))
    return name if role_of(name) else split_of_folder(dirname(file))
