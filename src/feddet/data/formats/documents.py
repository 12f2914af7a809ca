"""What the formats in JSON and XML share: telling their files apart, and parsing them safely."""

import json
import re
from collections import defaultdict
from posixpath import dirname
from typing import Annotated, TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser
from pydantic import ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError

from feddet.data import limits
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

T = TypeVar("T")
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Many = Annotated[list[T], Field(fail_fast=True)]
NUMBERS_AS_NAMES = ConfigDict(coerce_numbers_to_str=True)


def json_files_with(tree: Tree, images: ImageIndex, mark: re.Pattern[bytes]) -> list[str]:
    """The JSON files that hold `mark`.

    Files that are named after images go by the first few in their folder. That is quick, and a
    damaged one among them is then reported, not passed over.
    """

    def is_marked(file: str) -> bool:
        return bool(mark.search(tree.start_of(file, limits.LABEL_BYTES)))

    found = []
    sidecars = defaultdict(list)
    for file in tree.files(".json"):
        if images.namesakes(file):
            sidecars[dirname(file)].append(file)
        elif is_marked(file):
            found.append(file)
    for files in sidecars.values():
        found += files if any(map(is_marked, files[: limits.FILES_TO_SNIFF])) else []
    return sorted(found)


def parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        message = f"not valid JSON ({error.msg}, column {error.colno})"
        raise MalformedError(message, error.lineno) from error
    except (RecursionError, ValueError) as error:
        raise MalformedError("not valid JSON (too deep, or a number too long)") from error


def validated(document: object, schema: TypeAdapter[T], what: str) -> T:
    try:
        return schema.validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"][:8])
        message = f"{where.lstrip('.')}: {fault['msg']}" if where else "it holds no JSON object"
        raise MalformedError(f"not {what}; {message}") from error


def parse_xml(content: bytes) -> tuple[Element, dict[Element, int]]:
    """The root, with no namespaces in its tags, and the line of each element."""
    lines: dict[Element, int] = {}

    def new_element(tag: str, attributes: dict[str, str]) -> Element:
        element = Element(tag.rpartition("}")[2], attributes)
        lines[element] = parser.parser.CurrentLineNumber
        return element

    parser = DefusedXMLParser(target=TreeBuilder(new_element))
    try:
        parser.feed(content)
        return parser.close(), lines
    except DefusedXmlException as error:
        raise MalformedError("declares XML entities, which are never read; remove them") from error
    except ParseError as error:
        reason = str(error).partition(":")[0]
        raise MalformedError(f"not valid XML ({reason})", error.position[0]) from error
    except (LookupError, ValueError) as error:
        raise MalformedError("declares an encoding that is not read; save it as UTF-8") from error


def text_at(element: Element, path: str) -> str:
    return " ".join(element.findtext(path, "").split())
