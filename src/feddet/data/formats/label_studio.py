"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the image."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import basename
from typing import Annotated
from urllib.parse import unquote

from pydantic import AliasChoices, Field, FiniteFloat

from feddet.data.dataset import FRACTIONS, Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.documents import Many, Name, Text, json_files_with, read_json, validated
from feddet.data.formats.sidecars import Faults
from feddet.data.grouping import grouped
from feddet.data.matching import ImageIndex, nearest
from feddet.data.problems import MalformedError
from feddet.data.splits import split_of_file
from feddet.data.tree import IMAGE_SUFFIXES, Tree, suffix_of

_MARK = re.compile(rb'"(original_width|(rectangle|polygon|ellipse)labels)"\s*:')
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_CLASSIFICATIONS = ("choices", "taxonomy", "textarea", "rating", "number", "datetime")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}__")


@dataclass(slots=True)
class _Value:
    names: Annotated[list[Name] | None, Field(validation_alias=AliasChoices(*_CLASS_KEYS))] = None
    x: FiniteFloat | None = None
    y: FiniteFloat | None = None
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None
    radius_x: Annotated[FiniteFloat | None, Field(alias="radiusX")] = None
    radius_y: Annotated[FiniteFloat | None, Field(alias="radiusY")] = None
    rotation: FiniteFloat | None = None
    points: Many[tuple[FiniteFloat, FiniteFloat]] | None = None
    rle: object = None  # a brush's mask


@dataclass(slots=True)
class _Result:
    value: _Value = field(default_factory=_Value)  # A relation between regions has none.
    id: Text | None = None
    type: Text | None = None
    from_name: Text | None = None
    to_name: Text | None = None
    original_width: FiniteFloat | None = None
    original_height: FiniteFloat | None = None


@dataclass(slots=True)
class _Annotation:
    result: Many[_Result]
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    updated_at: Text | None = None


@dataclass(slots=True)
class _Task:
    data: dict[str, object]
    annotations: Annotated[
        Many[_Annotation] | None, Field(validation_alias=AliasChoices("annotations", "completions"))
    ] = None


@dataclass(slots=True)
class _Document:
    tasks: Many[_Task]


class Uploads:
    """Finds the image behind a task's address, which an upload has renamed."""

    def __init__(self, tree: Tree, images: ImageIndex) -> None:
        self._tree, self._images = tree, images

    def find(self, address: str, source: str) -> str:
        path = _path_in(address)
        if found := self._images.find(address, source) or self._images.find(path, source):
            return found
        name, by_name = _plain(basename(path)), self._by_plain_name
        alike = by_name.get(name) or by_name.get(_UPLOAD_PREFIX.sub("", name), [])
        return nearest(alike, path, source) or path

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        return grouped(self._tree.images, lambda image: _plain(basename(image)))


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    return json_files_with(tree, images, _MARK)


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels, uploads = Labels(), Uploads(tree, images)
    for file in files:
        with tree.problems.reading(file):
            labels.add(_entries(tree, uploads, file), split_of_file(file))
    return labels


def _entries(tree: Tree, uploads: Uploads, file: str) -> list[Entry]:
    parsed = read_json(tree, file)
    tasks = list(map(_expanded, parsed if isinstance(parsed, list) else [parsed]))
    document = validated({"tasks": tasks}, _Document, "Label Studio's labels")
    faults = Faults(tree, file)
    # JSON-MIN repeats a task for each of its annotations.
    by_address: dict[str, list[_Annotation]] = defaultdict(list)
    for index, task in enumerate(document.tasks):
        with faults.caught(where=f"tasks[{index}]"):
            if done := [each for each in task.annotations or () if not each.was_cancelled]:
                by_address[_address(task, done)] += done
    entries = []
    for address, done in by_address.items():
        best = max(reversed(done), key=lambda a: (bool(a.ground_truth), a.updated_at or ""))
        if done[1:]:
            kind = "several annotations of an image: using the ground truth, or else the latest"
            tree.problems.warn(file, kind, address)
        with faults.caught(where=basename(_path_in(address))[-80:]):
            boxes = _boxes(tree, file, address, best)
            entries.append(Entry(file, uploads.find(address, file), boxes, FRACTIONS))
    return entries


def _expanded(task: object) -> object:
    """A task in the full format. JSON-MIN puts its data and each tool's regions side by side."""
    if not isinstance(task, dict) or "data" in task:
        return task
    results = [
        region | {"value": region, "from_name": tool, "id": _place(region)}
        for tool, regions in task.items()
        if isinstance(regions, list)
        for region in regions
        if isinstance(region, dict)
    ]
    is_done = results or task.get("annotation_id")
    annotation = {"result": results, "updated_at": task.get("updated_at")}
    return {"data": task, "annotations": [annotation] if is_done else []}


def _place(region: dict[str, object]) -> str:
    """JSON-MIN drops a region's id, so its outline and its labels are paired by their place."""
    return str([region.get(key) for key in ("x", "y", "width", "height", "points")])


def _address(task: _Task, annotations: list[_Annotation]) -> str:
    texts = {key: value for key, value in task.data.items() if isinstance(value, str)}
    found = {k: v for k, v in texts.items() if suffix_of(_path_in(v)) in IMAGE_SUFFIXES}
    if len(found) != 1:
        shown = {result.to_name for each in annotations for result in each.result}
        found = {key: texts[key] for key in texts if key in (shown - {None} or {"image"})}
    if len(found) != 1:
        raise MalformedError("its `data` must name one image")
    return next(iter(found.values()))


def _boxes(tree: Tree, file: str, address: str, annotation: _Annotation) -> list[Box]:
    # With separate tools for outlines and for labels, one region has a result from each.
    regions = defaultdict(list)
    for index, result in enumerate(annotation.result):
        regions[result.id or index].append(result)
    boxes = []
    for results in regions.values():
        if corners := next(filter(None, map(_corners, results)), None):
            names = next(filter(None, (result.value.names for result in results)), None)
            boxes += [Box(name, *corners) for name in names or [results[0].from_name or "object"]]
        elif results[0].value.rle:
            raise MalformedError("a brush's mask is not read; export the project as COCO")
        elif results[0].value.x is not None:
            tree.problems.warn(file, shapes.NO_AREA, address)
        elif results[0].original_width and results[0].type not in _CLASSIFICATIONS:
            raise MalformedError("a region has no position or outline; redraw or remove it")
    return boxes


def _corners(result: _Result) -> shapes.Corners | None:
    """The box in fractions. A rotation is in pixels, so it needs the image's proportions."""
    value = result.value
    if value.rotation and not (result.original_width and result.original_height):
        raise MalformedError("a rotated region needs original_width and original_height")
    across, down = result.original_width or 1, result.original_height or 1
    if value.points:
        xs, ys = zip(*value.points, strict=True)
        found = shapes.around([x * across for x in xs], [y * down for y in ys])
    elif value.x is None or value.y is None:
        return None
    elif value.radius_x is not None and value.radius_y is not None:
        radii = value.radius_x * across, value.radius_y * down
        found = shapes.ellipse(value.x * across, value.y * down, *radii, value.rotation or 0)
    elif value.width is not None and value.height is not None:
        x, y = value.x * across, value.y * down
        rectangle = x, y, x + value.width * across, y + value.height * down
        found = shapes.rotated(rectangle, value.rotation or 0, pivot=(x, y))
    else:
        return None
    left, top, right, bottom = (percent / 100 for percent in found)
    return left / across, top / down, right / across, bottom / down


def _path_in(address: str) -> str:
    """The file's path, from an upload's address, a URL, or `/data/local-files/?d=PATH`."""
    path, _, query = address.partition("?")
    return unquote(query[2:] if query.startswith("d=") else path).replace("\\", "/")


def _plain(name: str) -> str:
    """Django keeps only some characters of an upload's name, and an export adds a prefix."""
    return re.sub(r"[^-\w.]", "", _DOWNLOAD_PREFIX.sub("", name).replace(" ", "_")).casefold()
