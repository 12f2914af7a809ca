"""From a sweep file to the config of each of its runs."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from feddet.config import loading
from feddet.config.loading import Settings, flatten
from feddet.config.model import Config
from feddet.config.unused import Need, unused, without_unused
from feddet.errors import FeddetError, suggest
from feddet.launch.request import requested_config
from feddet.runs.directory import RunDirectory
from feddet.sweeps.names import run_name, variant_title

MAX_RUNS = 1000


class SweepFile(BaseModel, coerce_numbers_to_str=True):
    base: str | None = None
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any] | None] = {}
    grid: dict[str, Any] = {}
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    test_split: str | None = None


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    variant: str  # the title that its seeds share
    varied: Settings  # what sets that variant apart
    config: Config
    directory: RunDirectory

    @property
    def name(self) -> str:
        return self.directory.root.name


@dataclass(frozen=True)
class Sweep:
    trials: list[Trial]
    test_split: str | None


@contextmanager
def errors_in(where: object) -> Iterator[None]:
    """Prefix `where` to the message of any FeddetError that the block raises."""
    try:
        yield
    except FeddetError as error:
        raise FeddetError(f"{where}: {error}") from None


def read_sweep(path: Path, out: Path, overrides: Settings) -> Sweep:
    if not path.is_file():
        raise FeddetError(f"{path} is no file: a sweep is a YAML file")
    tree = loading.read_mapping(path, example="seeds: [0, 1, 2]")
    with errors_in(path):
        file = _validated(tree)
        return Sweep(_trials(file, path.parent, out, overrides), file.test_split)


def _validated(tree: dict[Any, Any]) -> SweepFile:
    for key in tree:
        if key not in SweepFile.model_fields:
            is_setting = key in Config.model_fields and key != "seed"
            hint = "move it under `settings`" if is_setting else None
            raise FeddetError(
                f"unknown key {key}: {hint or suggest(str(key), SweepFile.model_fields)}"
            )
    try:
        return SweepFile.model_validate({k: v for k, v in tree.items() if v is not None})
    except ValidationError as error:
        raise FeddetError(loading.explain(error.errors()[0])) from None


def _trials(file: SweepFile, folder: Path, out: Path, overrides: Settings) -> list[Trial]:
    common = loading.laid_over(_common(file, folder), overrides)
    variants = {}
    for name, tree in (file.variants or {"": None}).items():
        with errors_in(f"variant {name}"):
            variants[name] = flatten(tree or {}, folder)
    with errors_in("grid"):
        grid = {key: _axis(key, values, folder) for key, values in sorted(file.grid.items())}
    seeds = [{"seed": seed} for seed in file.seeds or ()] or [{}]
    _require_one_source(variants, grid, overrides, has_seeds=bool(file.seeds))
    if (count := math.prod(map(len, (variants, seeds, *grid.values())))) > MAX_RUNS:
        raise FeddetError(f"{count:,} runs are too many for one sweep: the limit is {MAX_RUNS:,}")

    trials: dict[str, Trial] = {}
    unused_in: list[Need] = []
    # The seed varies slowest, so that an interrupted sweep has a result for every variant.
    for seed, name, *values in itertools.product(seeds, variants, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        with errors_in(variant_title(name, point)):
            own = variants[name] | point | seed
            config = requested_config(common, RunDirectory(out), None, own)
        read = loading.settings_of(config)  # Parsing makes 1e-3 and 0.001 the same value.
        point = {key: read[key] for key in point}
        directory = RunDirectory(out / run_name(name, point, config.seed))
        varied = {key: read[key] for key in variants[name]} | point
        unused_in.extend(unused(config))
        trial = Trial(variant_title(name, point), varied, without_unused(config), directory)
        if trials.setdefault(trial.name, trial) is not trial:
            raise FeddetError(f"two runs would be {trial.name}: remove what is listed twice")
    given = {*flatten(file.settings, folder), *overrides, *grid}.union(*variants.values())
    for need in unused_in:
        default = loading.FIELDS[need.key].default
        values = (attrgetter(need.key)(trial.config) for trial in trials.values())
        if need.key in given and all(value == default for value in values):
            raise FeddetError(f"{need}, as it is in no run: change that, or leave it out")
    return list(trials.values())


def _common(file: SweepFile, folder: Path) -> Settings:
    settings: Settings = {}
    if base := file.base:
        with errors_in("base"):
            settings = loading.read_settings(base if base in loading.recipes() else folder / base)
    with errors_in("settings"):
        return loading.laid_over(settings, flatten(file.settings, folder))


def _axis(key: str, values: Any, folder: Path) -> list[Any]:
    if key not in loading.FIELDS:
        flatten({key: ""})  # raises, saying whether it is a section or a typo
    if not isinstance(values, list) or not values:
        raise FeddetError(f"{key} needs a list of values, as in `train.lr: [0.001, 0.002]`")
    return [flatten({key: value}, folder)[key] for value in values]


def _require_one_source(
    variants: dict[str, Settings], grid: Settings, overrides: Settings, *, has_seeds: bool
) -> None:
    """Refuse a key that is set twice, since runs with different names would then be equal."""
    sources = {
        "seeds": {"seed"} if has_seeds else set(),
        "a variant": {key for settings in variants.values() for key in settings},
        "the grid": set(grid),
        "the command": set(overrides),
    }
    if "seed" in sources["a variant"] | sources["the grid"]:
        raise FeddetError("list the seeds on a line of their own, as in `seeds: [0, 1, 2]`")
    for first, second in itertools.combinations(sources, 2):
        if both := sources[first] & sources[second]:
            raise FeddetError(f"{min(both)} is set by {first} and by {second}: remove one")
