"""LabelMe, and the tools built on it such as AnyLabeling: a JSON file for each image."""

import math
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, FiniteFloat

from feddet.data.dataset import DONT_CARE, Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.documents import Many, Name, Text, json_files_with, read_json, validated
from feddet.data.formats.sidecars import SidecarImages, declared_size
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

_MARK = re.compile(rb'"shapes"\s*:\s*\[\s*(\{|\])')
_NO_AREA = ("point", "points", "line", "linestrip")


@dataclass(slots=True)
class _Shape:
    label: Name
    points: Many[tuple[FiniteFloat, FiniteFloat]]
    shape_type: Text | None = None  # Early releases drew only polygons.
    group_id: Text | None = None


@dataclass(slots=True)
class _Document:
    shapes: Many[_Shape]
    image: Annotated[Text | None, Field(alias="imagePath")] = None
    width: Annotated[FiniteFloat | None, Field(alias="imageWidth")] = None
    height: Annotated[FiniteFloat | None, Field(alias="imageHeight")] = None


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    return json_files_with(tree, images, _MARK)


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels, own = Labels(), SidecarImages(images, files)
    for file in files:
        with tree.problems.reading(file):
            document = validated(read_json(tree, file), _Document, "LabelMe's labels")
            image = own.of(file, document.image or "")
            size = declared_size(document.width, document.height)
            labels.entries.append(Entry(file, image, _boxes(tree, file, document), size))
    return labels


def _boxes(tree: Tree, file: str, document: _Document) -> list[Box]:
    parts = []
    for index, shape in enumerate(document.shapes):
        if shape.shape_type in _NO_AREA:
            tree.problems.warn(file, shapes.NO_AREA, f"shapes[{index}]")
        elif len(shape.points) < 2:
            raise MalformedError(f"shapes[{index}] has fewer than two points; draw or remove it")
        elif shape.label != "_background_":
            name = DONT_CARE if shape.label == "__ignore__" else shape.label
            is_part = shape.shape_type in (None, "polygon", "mask")
            parts.append((shape.group_id if is_part else None, Box(name, *_corners(shape))))
    return shapes.joined(parts)


def _corners(shape: _Shape) -> shapes.Corners:
    """A rectangle's points are opposite corners in any order; a turned one has all four."""
    if shape.shape_type == "circle":
        centre, edge, *_ = shape.points
        radius = math.dist(centre, edge)
        return shapes.ellipse(*centre, radius, radius)
    return shapes.around(*zip(*shape.points, strict=True))
