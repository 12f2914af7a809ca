"""How much a client trains in a round, and how fast. One schedule spans the whole run."""

import math

from feddet.config.model import Config
from feddet.config.training import TrainConfig


def steps_per_round(examples: int, train: TrainConfig) -> int:
    return train.steps or math.ceil(train.passes * examples / train.images_per_step)


def learning_rate(progress: float, train: TrainConfig) -> float:
    """A linear rise and then a cosine decay, over `progress` from 0 to 1."""
    if progress < train.warmup:
        return train.lr * progress / train.warmup
    decayed = (progress - train.warmup) / (1 - train.warmup)
    remaining = (1 + math.cos(math.pi * decayed)) / 2
    return train.lr * (train.final_lr_factor + (1 - train.final_lr_factor) * remaining)


def held_rate(progress: float, train: TrainConfig) -> float:
    """The same rise, then the peak until halfway, and then a straight fall."""
    rise = progress / train.warmup if train.warmup else 1
    fall = train.final_lr_factor + (1 - train.final_lr_factor) * 2 * (1 - progress)
    return train.lr * min(1, rise, fall)


def rates(progress: float, round_number: int, train: TrainConfig) -> tuple[float, float]:
    """The learning rate and the weight decay.

    Frozen BatchNorm no longer undoes a change of scale. So steps must be smaller, and decay would
    shrink the signal layer by layer.
    """
    lr = learning_rate(progress, train)
    return (lr / 2, 0.0) if train.is_batchnorm_frozen(round_number) else (lr, train.weight_decay)


def next_scored(after: int, config: Config) -> int:
    """The first round after this one that is scored. The last always is."""
    every = config.scoring.every or 1
    return max(after + 1, min(config.rounds, after - after % every + every))
