"""Which settings may differ when a run is continued."""

from typing import Any

from feddet.config.loading import Settings, settings_of, validate
from feddet.config.model import Config
from feddet.config.unused import without_unused
from feddet.errors import FeddetError
from feddet.federation.build import is_streamed, require_workable

# Keys that setting up a run fills in, and the value that leaves each of them open.
_OPEN = {
    "classes": None,
    "data.pixel_range": None,
    "partition.clients": None,
    "privacy.noise_multiplier": None,
    "scoring.by": "auto",
    "scoring.every": None,
    "strategy.mask_absent": None,
    "train.accumulate": None,
    "train.augment.crop": "auto",
    "train.augment.mosaic": None,
    "train.batch_size": None,
    "train.freeze_batchnorm_from": "auto",
    "train.threads": None,
    "train.epochs": "auto",
    "transfer.preset": "auto",
}
_CHANGEABLE = (
    "data.path",  # the images and labels themselves are compared
    "data.validation",
    "defence.tolerance",
    "keep_checkpoints",
    "participation.deadline_s",
    "participation.max_examples",
    "participation.max_update_norm",
    "participation.min_clients",
    "participation.quorum",
    "scoring.backlog",
    "train.compile",
    "train.device",
    "train.save_every_s",
)


def continued(stored: Config, requested: Config, where: object) -> Config:
    """The config with which the stored run goes on."""
    if requested.strategy.name == "auto":  # What is unused depends on what that came to be.
        strategy = requested.strategy.model_copy(update={"name": stored.strategy.name})
        requested = requested.model_copy(update={"strategy": strategy})
    old = settings_of(without_unused(stored))
    new = settings_of(without_unused(requested)) | _length(stored, requested, where)
    if stored.strategy.name == "fedsgd" or stored.privacy.is_per_image:
        new["train.steps"] = new["train.steps"] or old["train.steps"]
    if is_streamed(stored) and new["train.epochs"] == 1:  # the census may have raised it
        new["train.epochs"] = old["train.epochs"]
    changes = {k: v for k, v in new.items() if v != old[k] and (k, v) not in _OPEN.items()}
    refused = [
        f"{key} is {old[key]} there and {value} here"
        for key, value in changes.items()
        if key not in _CHANGEABLE and not _extends(key, old[key], value)
    ]
    if refused:
        more = f"; and {len(refused) - 4} more" if len(refused) > 4 else ""
        advice = "leave out the config to continue that run"
        if changes.keys() <= {"rounds", "epochs"}:
            advice = "give a greater length, since a run cannot be shortened"
        raise FeddetError(
            f"{where} holds another run ({'; '.join(refused[:4])}{more}). "
            f"Choose another --out, or {advice}"
        )
    require_workable(config := validate(settings_of(stored) | changes))
    return config


def _length(stored: Config, requested: Config, where: object) -> Settings:
    """A run whose length is in epochs keeps its rounds in proportion to them."""
    is_open = requested.train.epochs == "auto" and requested.rounds == Config().rounds
    if is_open and not requested.epochs:  # no length was given
        return {"epochs": stored.epochs, "rounds": stored.rounds}
    if requested.epochs is None:
        return {"epochs": stored.with_rounds(requested.rounds).epochs}
    if stored.epochs is None:
        raise FeddetError(
            f"{where} holds a run of {stored.rounds} rounds, whose length is not in epochs: set "
            "rounds to continue or extend it, or choose another --out"
        )
    return {"rounds": max(1, round(stored.rounds * requested.epochs / stored.epochs))}


def _extends(key: str, old: Any, new: Any) -> bool:
    return key in ("epochs", "rounds") and new > old
