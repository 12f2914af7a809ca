"""CVAT's own XML, for images and for video: one file for a job, a task or a project."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import dirname
from xml.etree.ElementTree import Element

from feddet.data import limits
from feddet.data.dataset import Box, Entry, Labels
from feddet.data.formats import shapes
from feddet.data.formats.documents import parse_xml, text_at
from feddet.data.formats.sidecars import Faults, declared_size, numbers, whole_number
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.splits import canonical, role_of, split_of_file
from feddet.data.tree import Tree, stem_of

_ROOT = re.compile(rb"<(\w+:)?annotations[\s>]")
_FRAME = re.compile(r"frame_(\d{6,9})", re.IGNORECASE)
_NO_AREA = ("points", "polyline", "skeleton")
_CUBOID = [f"{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br")]


def label_files(tree: Tree, images: ImageIndex) -> list[str]:
    return [file for file in tree.files(".xml") if _ROOT.search(tree.start_of(file, 4096))]


def read(tree: Tree, images: ImageIndex, files: list[str]) -> Labels:
    labels = Labels()
    numbered: dict[str, dict[str, int]] = defaultdict(dict)
    for path in tree.images:
        if name := _FRAME.fullmatch(stem_of(path)):
            numbered[dirname(path)][path] = int(name[1])
    for file in files:
        with tree.problems.reading(file):
            root, lines = parse_xml(tree.bytes(file, limits.INDEX_BYTES))
            export = _Export(tree, images, file, root, lines, Faults(tree, file))
            for subset, entry in (*export.image_entries(), *export.frame_entries(numbered)):
                split = canonical(subset) if role_of(subset) else split_of_file(file)
                labels.add([entry], split)
            labels.classes += _classes(root)
    return labels


@dataclass(frozen=True)
class _Export:
    tree: Tree
    images: ImageIndex
    file: str
    root: Element
    lines: dict[Element, int]
    faults: Faults

    def image_entries(self) -> Iterator[tuple[str, Entry]]:
        """The subset and the labels of each <image>."""
        default_subset = text_at(self.root, "meta/*/subset")
        for image in self.root.findall("image"):
            path = None
            with self.faults.caught(self.lines[image]):
                [name], subset = _values(image, "name"), image.get("subset", default_subset)
                size = declared_size(image.get("width", ""), image.get("height", ""))
                path = self._find(subset, name)
            if path:
                boxes = self._boxes([(shape, shape) for shape in image])
                yield subset, Entry(self.file, path, boxes, size)

    def frame_entries(self, numbered: dict[str, dict[str, int]]) -> Iterator[tuple[str, Entry]]:
        """CVAT writes a track's shape on every frame, so there is nothing to interpolate.

        `numbered` has each folder's images that are named as frames, with their numbers.
        """
        default_subset = text_at(self.root, "meta/*/subset")
        frames: dict[tuple[str, int], list[tuple[Element, Element]]] = defaultdict(list)
        for track in self.root.findall("track"):
            for shape in track.iterfind("*[@frame]"):
                with self.faults.caught(self.lines[shape]):
                    frame = whole_number(shape.get("frame", ""), "a track's frame")
                    if shape.get("outside") != "1":
                        frames[track.get("subset", default_subset), frame].append((track, shape))
        subsets, labelled, sizes = {}, set(), self._video_sizes()
        for (subset, frame), drawn in frames.items():
            labelled.add(path := self._find(subset, f"frame_{frame:06}"))
            subsets[dirname(path)] = subset
            size = sizes.get(drawn[0][0].get("task_id"))
            yield subset, Entry(self.file, path, self._boxes(drawn), size, dirname(path) or ".")
        first = whole_number(text_at(self.root, "meta/*/start_frame") or "0", "start_frame")
        last = whole_number(text_at(self.root, "meta/*/stop_frame") or "1e9", "stop_frame")
        # The frames that no track crosses hold no objects.
        for folder, subset in subsets.items():
            for path, frame in numbered[folder].items():
                if path not in labelled and first <= frame <= last:
                    yield subset, Entry(self.file, path, [], group=folder or ".")

    def _video_sizes(self) -> dict[str | None, tuple[float, float] | None]:
        """Each video's size by task id, and under None for a track that names no task."""
        sizes: dict[str | None, tuple[float, float] | None] = {}
        for holder in self.root.iterfind("meta//original_size/.."):
            width, height = (text_at(holder, f"original_size/{s}") for s in ("width", "height"))
            sizes[None] = sizes[text_at(holder, "id")] = declared_size(width, height)
        return sizes

    def _find(self, subset: str, name: str) -> str:
        """A project's export has a folder of images for each subset."""
        within = self.images.at(f"{dirname(self.file)}/{subset}/{name}")
        return self.images.find(f"{subset}/{name}" if within else name, self.file) or name

    def _boxes(self, drawn: list[tuple[Element, Element]]) -> list[Box]:
        """`drawn` has pairs of a label's holder (a track, or the shape itself) and a shape."""
        parts = []
        for owner, shape in drawn:
            with self.faults.caught(line := self.lines[shape]):
                if shape.tag in _NO_AREA:
                    self.tree.problems.warn(self.file, shapes.NO_AREA, shape.tag, line)
                elif corners := _corners(shape):
                    [name] = _values(owner, "label")
                    group = owner.get("group_id", "0")
                    is_part = shape.tag in ("polygon", "mask") and group != "0"
                    box = Box(sys.intern(name), *corners, line)
                    parts.append((group if is_part else None, box))
        return shapes.joined(parts)


def _corners(shape: Element) -> shapes.Corners | None:
    """None for an element that is not a shape, such as an image's tag."""
    [degrees] = numbers([shape.get("rotation") or "0"])
    match shape.tag:
        case "box":
            left, top, right, bottom = numbers(_values(shape, "xtl", "ytl", "xbr", "ybr"))
            return shapes.rotated((left, top, right, bottom), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = numbers(_values(shape, "cx", "cy", "rx", "ry"))
            return shapes.ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            left, top, width, height = numbers(_values(shape, "left", "top", "width", "height"))
            return left, top, left + width, top + height
        case "polygon":
            points = numbers(re.split("[,;]", _values(shape, "points")[0]))
            if len(points) % 2:
                raise MalformedError("a <polygon> needs points such as 1,2;3,4;5,6")
            return shapes.around(points[::2], points[1::2])
        case "cuboid":
            xs, ys = (numbers(_values(shape, *(axis + at for at in _CUBOID))) for axis in "xy")
            return shapes.around(xs, ys)
    return None


def _values(element: Element, *names: str) -> list[str]:
    values = [element.get(name, "").strip() for name in names]
    if not all(values):
        raise MalformedError(f"<{element.tag}> needs {', '.join(names)}")
    return values


def _classes(root: Element) -> list[str]:
    """The labels that can have boxes. A skeleton's joints are labels too, with a parent."""
    return [
        name
        for label in root.iterfind("meta/*/labels/label")
        if (name := label.findtext("name", "").strip())
        and text_at(label, "type") not in ("tag", *_NO_AREA)
        and not text_at(label, "parent")
    ]
