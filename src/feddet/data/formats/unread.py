"""Formats that are recognized only so that they can be named, and not misread as YOLO."""

import re
from collections import defaultdict
from posixpath import dirname

from feddet.data.grouping import grouped
from feddet.data.tree import Tree

_NUMBER = rb"-?[\d.]{1,20}"
_FIRST_LINES = {
    "DOTA": re.compile(rb"imagesource:|gsd:|(%b[ \t]+){8}[^\s\d.-]" % _NUMBER),
    "VisDrone": re.compile(rb"(-?\d{1,9}, ?){7,9}-?\d{1,9},?\s*(\n|\r|$)"),
}
_FILES_TO_SNIFF = 3


def text_files(tree: Tree) -> dict[str, list[str]]:
    """The text files in each such format. A folder is judged by its first few files."""
    found: dict[str, list[str]] = defaultdict(list)
    for files in grouped(tree.files(".txt"), dirname).values():
        starts = [tree.start_of(file, 256).lstrip() for file in files[:_FILES_TO_SNIFF]]
        for name, first_line in _FIRST_LINES.items():
            if 2 * sum(bool(first_line.match(s)) for s in starts) > sum(map(bool, starts)):
                found[name] += files
    return found


def via_files(tree: Tree) -> list[str]:
    files = tree.files(".json", ".csv")
    return [file for file in files if b"shape_attributes" in tree.start_of(file, 2**20)]
