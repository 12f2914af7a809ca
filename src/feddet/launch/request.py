"""Works out which config and which output folder a command means."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from feddet.config.loading import (
    Settings,
    flatten,
    laid_over,
    read_settings,
    recipes,
    settings_of,
    validate,
)
from feddet.config.model import Config, ModelConfig
from feddet.config.unused import unused
from feddet.detectors.registry import training_defaults
from feddet.errors import FeddetError
from feddet.federation.build import declarations, is_streamed, require_workable, stage_defaults
from feddet.launch.choices import FEDSGD_ROUNDS
from feddet.launch.earlier_run import run_of
from feddet.runs.directory import RunDirectory

PathLike = str | os.PathLike[str]
ConfigSource = PathLike | Mapping[str, Any] | None

_USUAL_EPOCHS, _USUAL_STEP_IMAGES = 20, 64
_LENGTH_OF_A_ROUND = {"train.epochs", "train.steps"}
_MUON_FROM_SCRATCH = {"train.lr": 0.005, "train.weight_decay": 0.1}
_MUON_ON_A_BACKBONE = _MUON_FROM_SCRATCH | {"train.backbone_lr_factor": 0.1}
_MUON_FINE_TUNING = {"train.lr": 0.001, "train.weight_decay": 0.01}


def output_of(source: ConfigSource, out: PathLike | None, data: PathLike | None) -> RunDirectory:
    """The run directory: `out`, or else a folder in `runs` named after the config or the data."""
    origin = "run" if isinstance(source, Mapping) else source or data or "demo"
    return RunDirectory(Path(out or Path("runs", Path(origin).resolve().stem)))


def require_outside_data(out: Path, data_folders: Iterable[Path]) -> None:
    for data in data_folders:
        if out.resolve().is_relative_to(data.resolve()):
            raise FeddetError(f"{out} is inside the data set {data}: choose another --out")


def overrides_of(settings: Mapping[str, Any], data: PathLike | None) -> Settings:
    """What `--set` and `--data` change."""
    return flatten(settings) | flatten({"data.path": Path(data)} if data else {})


def requested_config(
    source: ConfigSource,
    run: RunDirectory,
    data: PathLike | None,
    overrides: Mapping[str, Any],
    say: Callable[[str], None] = lambda _: None,
) -> Config:
    """With no `source`, use the stored run's config, else the defaults for `data`, else demo."""
    changes = overrides_of(overrides, data)
    settings: Settings
    is_recipe = False
    if isinstance(source, Mapping):
        settings = laid_over({}, flatten(source))
    elif source is not None:
        settings = laid_over({}, read_settings(os.fspath(source)))
        is_recipe = os.fspath(source) in recipes()
    elif run.manifest_file.exists():
        settings = settings_of(run.read_manifest().config)
    else:
        has_only_sites = str(changes.get("partition.clients")) == "0"
        has_own_data = changes.get("data.path") or changes.get("data.validation") or has_only_sites
        settings, is_recipe = {} if has_own_data else read_settings("demo"), True
    if is_recipe and run_of(validate(laid_over(settings, changes)).model):
        settings.pop("model.name", None)  # it is that run's
    for refusal in declarations(validate(laid_over(settings, changes))).refusals():
        if is_recipe and refusal.key in settings.keys() - changes.keys():
            del settings[refusal.key]
            say(f"note: the recipe's {refusal.key} is switched off, since {refusal}")
    require_workable(config := _over_defaults(laid_over(settings, changes), run))
    return config


def refuse_unused(
    config: Config, source: ConfigSource, overrides: Mapping[str, Any], say: Callable[[str], None]
) -> None:
    """Refuse a setting that has no effect. If a recipe or an override caused that, only note it."""
    changes = flatten(overrides)
    is_recipe = source is None or (not isinstance(source, Mapping) and source in recipes())
    written = (
        {}
        if source is None
        else flatten(source)
        if isinstance(source, Mapping)
        else read_settings(os.fspath(source))
    )
    # Not a model's own defaults, nor the defaults that a stored config.yaml spells out.
    for need in unused(config, also=changes.keys()):
        if need.key not in changes | written:
            continue
        if need.key in changes or not (is_recipe or need.on in changes):
            raise FeddetError(f"{need}: change that, or leave out {need.key}")
        say(f"note: {need}")


def rate_for_sync(model: str) -> float | None:
    """A rate that a model gives for its own batch size grows with the root of a step's images."""
    usual = training_defaults(model)
    if not usual.keys() >= {"lr", "batch_size"}:
        return None
    return float(usual["lr"] * math.sqrt(_USUAL_STEP_IMAGES / usual["batch_size"]))


def _rates_of_muon(model: ModelConfig) -> Settings:
    if model.weights == "none":
        return _MUON_FROM_SCRATCH
    return _MUON_ON_A_BACKBONE if model.backbone and not run_of(model) else _MUON_FINE_TUNING


def _over_defaults(settings: Settings, run: RunDirectory) -> Config:
    """Fill in the defaults that depend on other settings, such as those of the model."""
    if earlier := run_of(validate(settings).model):
        theirs = earlier.directory.read_manifest().config.model
        settings = {"model.name": theirs.name, "model.backbone": theirs.backbone} | settings
    given = validate(settings)
    defaults = flatten({"train": training_defaults(given.model.name)}) | stage_defaults(given)
    actual = run.read_manifest().config if run.manifest_file.exists() else given
    if is_streamed(actual) and (rate := rate_for_sync(given.model.name)):
        defaults["train.lr"] = rate
        if not (given.train.steps or given.train.accumulate):  # Each site's device sizes a pass.
            defaults["train.batch_size"] = None
    if (defaults | settings).get("train.optimizer") == "muon":
        defaults = _rates_of_muon(given.model) | defaults
    if not settings.keys() & {"epochs", "rounds"}:
        if is_streamed(given):
            defaults |= {} if settings.keys() & _LENGTH_OF_A_ROUND else {"train.epochs": "auto"}
        elif given.partition.clients == 0:  # Invited sites' image counts are not known yet.
            defaults |= {"rounds": FEDSGD_ROUNDS} if given.strategy.name == "fedsgd" else {}
        elif given.strategy.name == "fedsgd" or not settings.keys() & _LENGTH_OF_A_ROUND:
            defaults["epochs"] = _USUAL_EPOCHS
    return validate(defaults | settings)
