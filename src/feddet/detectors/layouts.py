"""Converts between a family's typed layout and the plain data of an `Architecture`."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from feddet.config.architecture import Architecture
from feddet.errors import FeddetError

LayoutT = TypeVar("LayoutT", bound=BaseModel)


def architecture_of(
    family: str, classes: list[str], image_size: int, layout: BaseModel
) -> Architecture:
    data = layout.model_dump(mode="json")
    return Architecture(family=family, classes=classes, image_size=image_size, layout=data)


def parse_layout(
    kind: type[LayoutT],
    data: object,
    fault: str = "the run's network is not one that feddet builds",
) -> LayoutT:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"][:3]) or "its layout"
        reason = first.get("ctx", {}).get("error") or f"{first['input']!r:.60} is not allowed"
        raise FeddetError(f"{fault}: in {where}, {reason}") from error
