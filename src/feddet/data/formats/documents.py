"""What the formats in JSON and XML share: telling their files apart, and parsing them safely."""

import json
import re
from collections.abc import Callable
from functools import cache
from posixpath import dirname
from typing import Annotated, Any, TypeVar, cast
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser
from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from feddet.data import limits
from feddet.data.grouping import grouped
from feddet.data.matching import ImageIndex
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

T = TypeVar("T")
Text = Annotated[str, Field(coerce_numbers_to_str=True)]  # Tools write a class named 7 as a number.
Name = Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1)]
Many = Annotated[list[T], Field(fail_fast=True)]

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def json_files_with(tree: Tree, images: ImageIndex, mark: re.Pattern[bytes]) -> list[str]:
    """The JSON files that hold `mark`.

    Files that are named after images are judged by the first few in their folder. That is quick,
    and a damaged one among them is then reported, not passed over.
    """

    def is_marked(file: str) -> bool:
        return bool(mark.search(tree.start_of(file, limits.LABEL_BYTES)))

    by_is_sidecar = grouped(tree.files(".json"), lambda file: bool(images.same_name(file)))
    found = list(filter(is_marked, by_is_sidecar[False]))
    for files in grouped(by_is_sidecar[True], dirname).values():
        found += files if any(map(is_marked, files[: limits.FILES_TO_SNIFF])) else []
    return sorted(found)


def read_json(tree: Tree, file: str) -> object:
    try:
        # Even one image's file gets the large limit, since LabelMe may store the image in it.
        return json.loads(tree.text(file, limits.INDEX_BYTES))
    except json.JSONDecodeError as error:
        message = f"not valid JSON ({error.msg}, column {error.colno})"
        raise MalformedError(message, error.lineno) from error
    except (RecursionError, ValueError) as error:
        raise MalformedError("not valid JSON (too deep, or a number too long)") from error


def validated(document: object, schema: type[T], what: str) -> T:
    try:
        return cast(T, _adapter(schema).validate_python(document))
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
