"""The tables in the docs that are worked out from the code. `make docs` writes them there."""

import sys
import typing
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import yaml

from feddet.config.loading import FIELDS, Settings, validate
from feddet.errors import FeddetError
from feddet.federation.build import declarations

_PRIVATE = {"privacy.epsilon": 8, "privacy.delta": 1e-5}
# Each key that takes no list of names, with a value that turns it on.
_SWITCHES: list[Settings] = [
    {"privacy.secure_aggregation": True},
    _PRIVATE,
    _PRIVATE | {"privacy.unit": "client", "privacy.secure_aggregation": False},
    _PRIVATE | {"privacy.unit": "client"},
    {"defence.gate": True},
    {"scoring.clients": True},
    {"self_labelling.clients": ["any"]},
    {"strategy.mask_absent": True},
    {"train.augment.mosaic": 0.5},
    {"train.freeze_batchnorm_from": None},
    {"train.time_budget_s": 60},
]


def settings_table() -> Iterator[str]:
    yield from ("| key | default | meaning |", "| --- | --- | --- |")
    for key, field in FIELDS.items():
        default = yaml.safe_dump(field.default, default_flow_style=True).splitlines()[0]
        meaning = " ".join(field.description.split())
        if names := _names_of(key):
            meaning += f" One of {', '.join(f'`{name}`' for name in names)}."
        yield f"| `{key}` | `{default}` | {meaning} |"


def refusals_table() -> Iterator[str]:
    """Found by trying every pair of settings."""
    options = [*_SWITCHES, *({key: name} for key in FIELDS for name in _names_of(key))]
    titles: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # by key and reason
    values: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for first, second in product(options, options):
        with suppress(FeddetError):  # the config's own validation has a message for that pair
            for title, key, reason in declarations(validate(settings := first | second)).refusals():
                titles[key, reason][title] = None
                values[key, reason][
                    f"`{key}={settings[key]}`" if _names_of(key) else f"`{key}`"
                ] = None
    yield from ("| this | refuses | because |", "| --- | --- | --- |")
    yield from sorted(
        f"| {'; '.join(titles[r])} | {', '.join(values[r])} | {r[1]} |" for r in titles
    )


def _names_of(key: str) -> tuple[str, ...]:
    annotation = FIELDS[key].annotation
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


TABLES = {"<!-- settings -->\n": settings_table, "<!-- refusals -->\n": refusals_table}


def with_tables(page: str) -> str:
    """A table is all that follows its marker."""
    for marker, table in TABLES.items():
        if marker in page:
            return f"{page.partition(marker)[0]}{marker}\n" + "".join(f"{row}\n" for row in table())
    return page


if __name__ == "__main__":
    for path in Path(sys.argv[1]).rglob("*.md"):
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
