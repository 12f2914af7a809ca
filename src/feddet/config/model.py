"""Every setting of a run. docs/configuration.md is generated from the docstrings here."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from feddet.config.protection import DefenceConfig, PrivacyConfig
from feddet.config.section import (
    CodecName,
    Count,
    Fraction,
    Positive,
    Section,
    ServerOptimizerName,
    StrategyName,
)
from feddet.config.training import TrainConfig


class DataConfig(Section):
    path: Path | None = None
    """The data set, in any format that feddet reads. `--data` sets it."""
    generated_scenes: Annotated[int, Field(ge=8, le=100_000)] | None = None
    """With no `path`: train on this many generated road scenes."""
    validation: Path | None = None
    """A separate data set for the evaluator, in place of the validation split of `path`."""
    train_split: str | None = None
    """The split to train on, where it is not named `train`."""
    validation_split: str | None = None
    """The split to score on, where it is not named `val`."""
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The seeded share of images held out of a data set that has no validation split."""
    rename: dict[str, str] = {}
    """Class names in the data to names in the run. Several may map to one."""
    pixel_range: tuple[float, float] | None = None
    """The values that become black and white in images of more than 8 bits, such as `[0, 4096]`.
    By default they are measured, as [images.md](images.md) says."""

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _is_a_pair(cls, value: object) -> object:
        pair = re.split(r"[,\s]+", value.strip("()[] ")) if isinstance(value, str) else value
        if pair is not None and not (isinstance(pair, list | tuple) and len(pair) == 2):
            raise ValueError("should be two numbers, such as [0,4096]")
        return pair

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, pair: tuple[float, float] | None) -> tuple[float, float] | None:
        if pair and pair[0] >= pair[1]:
            raise ValueError("the value for black comes first, and must be the lower")
        return pair


class ModelConfig(Section):
    name: str = "yolov8n"
    """The detector."""
    backbone: Annotated[str, Field(min_length=1)] | None = None
    """A timm model, such as `resnet18`, in place of a YOLO's own backbone. `weights` are then its
    own, unless they are another run's."""
    weights: str = "pretrained"
    """`pretrained`, `none`, or the path of a checkpoint or of another run."""
    freeze: Literal["none", "backbone", "all-but-head"] = "none"
    """The part of the model that is not trained, and crosses the network only once."""


class StrategyConfig(Section):
    name: StrategyName = "auto"
    """How clients train and how their updates combine. `auto` is `sync`, unless
    [another setting rules that out](methods.md#the-named-strategies)."""
    weighting: Literal["examples", "uniform"] = "examples"
    """Weigh each update by its client's image count, or all alike."""
    mu: Positive = 0.01
    """FedProx's pull towards the global weights."""
    mask_absent: bool | None = None
    """Leave out of a client's loss the classes of which it has no box. By default only where `auto`
    chooses `fedavg`."""
    server_momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The server optimizer's momentum: Nesterov's for `sgd`, and by default 0.9 for the others."""
    server_optimizer: ServerOptimizerName = "sgd"
    """What the aggregator does with the mean of the clients' deltas."""
    server_lr: Positive | None = None
    """Its learning rate. By default 1 for `sgd`, and 0.01 for the others."""

    @property
    def steps_at_the_server(self) -> bool:
        """Whether the aggregator does more than add the mean delta."""
        return bool(self.server_momentum or self.server_lr or self.server_optimizer != "sgd")


class PartitionConfig(Section):
    scheme: Literal["iid", "class-exclusive", "dirichlet", "quantity", "group", "folders"] = "iid"
    """How `data.path` is divided among the clients on this machine."""
    clients: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """How many. By default two, or one for each folder or group. 0 waits for invited sites."""
    alpha: Positive = 0.5
    """The concentration of `dirichlet` and `quantity`: smaller is more skewed."""
    pattern: str | None = None
    """For `group`: a regular expression whose match in an image's path names its group."""
    pooled_from: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """For a baseline: divide the data among this many, and give one client all their images."""
    only: str | None = None
    """With `pooled_from`: give that client only the images of the share with this name."""


class ScoringConfig(Section):
    by: Literal["auto", "evaluator", "sites"] = "auto"
    """Who scores the global model. `auto` is the evaluator if there is a central validation set."""
    confidence: Fraction | None = None
    """Where precision, recall and F1 are stated. By default, where each model's F1 is best."""
    clients: bool = False
    """Also score each client's own model. This shows those models to the evaluator."""
    every: Count | None = None
    """Score one round in so many, and the last. By default all, or 20 of a `fedsgd` run."""
    backlog: Annotated[int, Field(ge=0)] = 2
    """How many scores the evaluator may fall behind before training waits."""


class ParticipationConfig(Section):
    min_clients: Count = 1
    """No round opens until this many clients have joined. Set it to the number that you expect."""
    selection: Literal["all", "random", "loss", "coverage"] = "all"
    """Who trains in a round."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of the clients that a `selection` other than `all` picks."""
    quorum: Count | None = None
    """With `deadline_s`: the fewest updates with which a round may close. By default, all."""
    deadline_s: Positive | None = None
    """With `quorum`: how long a round, or a step of `sync`, waits for the others."""
    max_examples: Count = 10_000_000
    """The most images that a client may claim."""
    max_update_norm: Positive = 10.0
    """The largest norm of a delta, as a multiple of the norm of the global parameters."""

    @property
    def share(self) -> float:
        """Of the clients, that train in a round."""
        return 1 if self.selection == "all" else self.fraction

    @model_validator(mode="after")
    def _quorum_goes_with_deadline(self) -> Self:
        if (self.quorum is None) != (self.deadline_s is None):
            raise ValueError("set both quorum and deadline_s, or neither")
        return self


class TransferConfig(Section):
    preset: CodecName = "auto"
    """How updates and weights [cross the network](compression.md). `auto` is a few bits a value
    under `sync`, and otherwise `exact`."""


class SelfLabellingConfig(Section):
    clients: list[str] = []
    """The local clients that have no labels, and make their own with the global model. An invited
    site uses `feddet join --unlabelled`."""
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """From this confidence, a box of the global model becomes a label."""
    doubt: Annotated[float, Field(gt=0, lt=1)] | None = None
    """From this confidence up to the other, a box is neither a label nor background. By default,
    half of the other."""
    weight: Annotated[float, Field(gt=0, le=1)] = 0.33
    """What an image that the model has labelled counts for, beside one with real labels."""
    start: Fraction | None = None
    """The share of the run before which these clients do not train. By default 0.7 from random
    weights, and otherwise 0."""
    frames_per_second: Positive = 2.0
    """How many frames are taken from a video."""

    @model_validator(mode="after")
    def _doubt_is_the_lower(self) -> Self:
        if self.doubt and self.doubt > self.confidence:
            raise ValueError(f"doubt ({self.doubt:g}) may not be above confidence: lower it")
        return self


class Config(Section):
    epochs: Annotated[float, Field(gt=0, le=100_000)] | None = None
    """The run's length in passes over the images, from which feddet works out `rounds`. With no
    length set it is 20, or under `sync` more for a small data set. Raise it to extend a run."""
    rounds: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    """The run's length in rounds, in place of `epochs`. Raise it to extend a run."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The source of every random choice."""
    classes: Annotated[list[str], Field(min_length=1)] | None = None
    """The classes to detect, by name. By default, all that the data has."""
    labels: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    """For each client that labels only some of the classes, its name and those classes."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    """How many of the latest checkpoints are kept, beside the best."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    strategy: StrategyConfig = StrategyConfig()
    partition: PartitionConfig = PartitionConfig()
    train: TrainConfig = TrainConfig()
    scoring: ScoringConfig = ScoringConfig()
    participation: ParticipationConfig = ParticipationConfig()
    transfer: TransferConfig = TransferConfig()
    defence: DefenceConfig = DefenceConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    self_labelling: SelfLabellingConfig = SelfLabellingConfig()

    @model_validator(mode="after")
    def _classes_are_distinct(self) -> Self:
        if self.classes and len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("classes names one class twice")
        return self

    @model_validator(mode="after")
    def _fedsgd_takes_one_step(self) -> Self:
        if self.strategy.name != "fedsgd":
            return self
        if self.train.passes != 1 or self.train.steps not in (None, 1):
            raise ValueError(
                "a round of fedsgd is one step: leave out train.epochs and train.steps, and give "
                "the run's length in epochs or rounds"
            )
        if self.scoring.clients:
            raise ValueError("under fedsgd no client has a model of its own: unset scoring.clients")
        if self.strategy.steps_at_the_server:
            raise ValueError(
                "under fedsgd the server's momentum is train.momentum, and its optimizer and rate "
                "are train.optimizer and train.lr"
            )
        return self

    @property
    def self_labelling_start(self) -> float:
        """A model that has only begun to learn is sure of much that is wrong."""
        usual = 0.7 if self.model.weights == "none" else 0
        return usual if self.self_labelling.start is None else self.self_labelling.start

    @property
    def flip_chance(self) -> float:
        """A mirrored `keep-left` sign is a `keep-right` sign with the wrong label."""
        if self.train.augment.flip is not None:
            return self.train.augment.flip
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+", " ".join(self.classes or ()))
        return 0 if {"left", "right"} & set(map(str.lower, words)) else 0.5

    def with_rounds(self, rounds: int) -> Self:
        """A run whose length is in epochs keeps them in proportion."""
        epochs = self.epochs and self.epochs * (rounds / self.rounds)
        return self.model_copy(update={"rounds": rounds, "epochs": epochs})

    def with_census(self, crop: int, mosaic: float, passes: int) -> Self:
        augment = self.train.augment.model_copy(update={"crop": crop, "mosaic": mosaic})
        train = self.train.model_copy(update={"augment": augment, "epochs": passes})
        return self.model_copy(update={"train": train})

    def with_pixel_range(self, pair: tuple[float, float] | None) -> Self:
        data = self.data.model_copy(update={"pixel_range": pair and tuple(pair)})
        return self.model_copy(update={"data": data})

    def with_data(self, path: Path | None) -> Self:
        """For a machine on which the run's data lies somewhere else."""
        key = "validation" if self.data.validation and not self.partition.clients else "path"
        data = self.data.model_copy(update={key: path}) if path else self.data
        return self.model_copy(update={"data": data})
