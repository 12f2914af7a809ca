"""From a recipe, a YAML file and `--set` options to a validated Config."""

import os
import typing
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from feddet.config.model import Config
from feddet.config.section import Section
from feddet.config.ultralytics_names import OUR_NAMES
from feddet.errors import FeddetError, suggest

# Values by dotted key, not yet validated. A later one replaces an earlier one.
Settings = dict[str, Any]

MAX_FILE_BYTES = 1 << 20
_RECIPES = resources.files("feddet.config") / "recipes"
_WEIGHT_WORDS = ("pretrained", "none")


def _keys(section: type[Section], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(_keys(Config))
_SECTIONS = {key.rpartition(".")[0] for key in FIELDS} - {""}


def recipes() -> list[str]:
    return sorted(entry.name.removesuffix(".yaml") for entry in _RECIPES.iterdir())


def read_settings(source: str | Path) -> Settings:
    """`source` is a recipe's name or a file. A file's paths are relative to that file."""
    if source in recipes():
        return flatten(_parse((_RECIPES / f"{source}.yaml").read_bytes(), source))
    path = Path(source)
    if not path.is_file():
        if str(source).partition("=")[0] in FIELDS:
            raise FeddetError(f"{source} is no file: write a setting as --set {source}")
        raise FeddetError(f"{source} is no file and no recipe: {suggest(str(source), recipes())}")
    tree = read_mapping(path, example="rounds: 20")
    try:
        return flatten(tree, base=path.parent)
    except FeddetError as error:
        raise FeddetError(f"{path}: {error}") from None


def read_mapping(path: Path, example: str) -> dict[Any, Any]:
    """A YAML file whose plain values are all left as text. `example` is a line that it may have."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FeddetError(f"{path} is too large for a config: the limit is 1 MiB")
    tree = _parse(path.read_bytes(), path)
    if not isinstance(tree, dict):
        raise FeddetError(f"{path} holds no settings: expected lines such as `{example}`")
    return tree


def parse_assignments(assignments: Iterable[str]) -> Settings:
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FeddetError(f"--set {assignment}: expected KEY=VALUE, such as rounds=20")
        # Only lists and maps are YAML, so that a path or a pattern needs no quoting.
        key = key.strip()
        is_yaml = text == "null" or (key != "partition.pattern" and text.startswith(("[", "{")))
        settings |= flatten({key: _parse(text, f"--set {key}") if is_yaml else text})
    return settings


def flatten(tree: Mapping[str, Any], base: Path = Path(), prefix: str = "") -> Settings:
    settings: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key in FIELDS:
            found = {key: _normalized(key, value, base)}
        elif key not in _SECTIONS:
            raise FeddetError(f"unknown key {key}: {_suggest_key(key)}")
        elif value is None or isinstance(value, Mapping):
            found = flatten(value or {}, base, f"{key}.")
        else:
            example = next(field for field in FIELDS if field.startswith(f"{key}."))
            raise FeddetError(f"{key} is a section: set one of its keys, such as {example}")
        if twice := settings.keys() & found.keys():
            raise FeddetError(f"{min(twice)} is set twice")
        settings |= found
    return settings


def settings_of(config: Config) -> Settings:
    return flatten(config.model_dump(mode="json"))


def laid_over(settings: Settings, changes: Settings) -> Settings:
    """A length in `changes`, whether in epochs or in rounds, replaces that of `settings`."""
    if "rounds" in changes and changes.get("epochs"):
        raise FeddetError("epochs and rounds both give the run's length: set only one")
    replaced = ("epochs", "rounds") if "rounds" in changes or changes.get("epochs") else ()
    return {key: value for key, value in settings.items() if key not in replaced} | changes


def as_yaml(config: Config) -> str:
    """A config file that asks for this config."""
    tree = config.model_dump(mode="json", exclude={"rounds"} if config.epochs else None)
    return yaml.safe_dump(tree, sort_keys=False)


def validate(settings: Settings) -> Config:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise FeddetError(explain(error.errors()[0])) from None


def _normalized(key: str, value: Any, base: Path) -> Any:
    if not isinstance(value, str | Path):
        return value
    if key in ("classes", "self_labelling.clients"):
        return [name.strip() for name in str(value).split(",")]
    is_word = typing.get_origin(FIELDS[key].annotation) is typing.Literal
    if is_word or (key == "model.weights" and str(value).lower() in _WEIGHT_WORDS):
        return str(value).lower()
    if key in ("data.path", "data.validation", "model.weights", "model.name"):
        path = base / os.path.expanduser(value)  # noqa: PTH111, as Path's raises on an unknown ~user
        if key != "model.name" or path.suffix == ".pt" or (path / "config.json").exists():
            return str(path.resolve())
    return value


def _suggest_key(key: str) -> str:
    name = key.rpartition(".")[2].lower()
    if name in OUR_NAMES:
        return f"did you mean {OUR_NAMES[name]}?"
    if elsewhere := [field for field in FIELDS if field.endswith(f".{name}")]:
        return f"did you mean {' or '.join(elsewhere)}?"
    return suggest(key, [*FIELDS, *_SECTIONS])


def explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"])) or "config"
    given = f"{error['input']!r:.80}" if isinstance(error["input"], str | int | float) else None
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{key} is {given}, but {message}" if given else f"{key}: {message}"


class _Loader(yaml.SafeLoader):
    """Leaves every plain value but null as text, for the config's own types to read.

    YAML's guesses would turn a class named `no` into False, and `010` into 8.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
        return mapping


def _parse(content: bytes | str, source: object) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FeddetError(f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise FeddetError(f"{source} is not YAML text: save it as UTF-8") from None
    except RecursionError:
        raise FeddetError(f"{source} is nested too deeply to be a config") from None
