"""BDD100K and Scalabel: a JSON list of frames, or the first release's file for each image."""

import re
import sys
from dataclasses import dataclass
from typing import Annotated

from pydantic import AliasChoices, Field, FiniteFloat

from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats.documents import Many, Name, Text, json_files_with, read_json, validated
from feddet.data.matching import ImageIndex, nearest
from feddet.data.problems import MalformedError
from feddet.data.splits import split_of_file
from feddet.data.tree import Tree, stem_of

_MARK = re.compile(rb'"box2d"\s*:\s*\{\s*"[xy][12]"')


@dataclass(slots=True)
class _Corners:
    x1: FiniteFloat
    y1: FiniteFloat
    x2: FiniteFloat
    y2: FiniteFloat


@dataclass(slots=True)
class _Attributes:
    crowd: Annotated[bool | None, Field(validation_alias=AliasChoices("crowd", "Crowd"))] = None
    ignored: bool | None = None


@dataclass(slots=True)
class _Label:
    category: Name
    box2d: _Corners | None = None  # Lanes and drivable areas have none.
    attributes: _Attributes | None = None


@dataclass(slots=True)
class _Frame:
    name: Name | None = None
    video: Annotated[Text | None, Field(alias="videoName")] = None
    labels: Annotated[
        Many[_Label] | None, Field(validation_alias=AliasChoices("labels", "objects"))
    ] = None


@dataclass(slots=True)
class _Document:
    frames: Many[_Frame]
    name: Name | None = None  # the image's, in a file that labels only one


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    return json_files_with(tree, images, _MARK)


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels = Labels()
    for file in files:
        with tree.problems.reading(file):
            document = _parse(read_json(tree, file))
            entries = []
            for index, frame in enumerate(document.frames):
                if not frame.name and len(document.frames) > 1:
                    raise MalformedError(f"frames[{index}] needs the `name` of its image")
                image = _find(images, file, frame.name or document.name or stem_of(file), frame)
                entries.append(Entry(file, image, _boxes(frame), group=frame.video or None))
            # A file that is named after its image, such as test.json, does not name a split.
            labels.add(entries, None if images.same_name(file) else split_of_file(file))
    return labels


def _parse(document: object) -> _Document:
    if not (isinstance(document, dict) and "frames" in document):
        document = {"frames": document if isinstance(document, list) else [document]}
    return validated(document, _Document, "BDD100K's labels")


def _find(images: ImageIndex, file: str, name: str, frame: _Frame) -> str:
    # images/10k, which is for segmentation, repeats some of the names in images/100k.
    return nearest(images.like(f"{frame.video or ''}/{name}"), f"100k/{name}", file) or name


def _boxes(frame: _Frame) -> list[Box]:
    boxes = []
    for label in frame.labels or ():
        if box := label.box2d:
            flags = label.attributes
            ignored = bool(flags and (flags.crowd or flags.ignored))
            name = sys.intern(label.category)
            boxes.append(Box(name, box.x1, box.y1, box.x2, box.y2, None, ignored))
    return boxes
