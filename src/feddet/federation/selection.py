"""Who trains in a round."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from feddet import seeds
from feddet.config.model import ParticipationConfig
from feddet.federation.stage import Trait

NEEDS_OF_SELECTION = {
    "loss": {Trait.LOSSES: "selection by loss needs each client's"},
    "coverage": {Trait.CLASS_COUNTS: "selection by coverage needs each client's boxes by class"},
}


@dataclass(frozen=True)
class Candidate:
    name: str
    examples: int
    class_boxes: Sequence[int]  # by the run's classes
    rounds_since: int  # since its last counted update, or since the start; at least 1
    loss: float | None = None  # of that update
    seconds: float | None = None


def select(
    candidates: Iterable[Candidate],
    config: ParticipationConfig,
    seed: int,
    round_number: int,
    fewest: int = 1,
    most: int | None = None,
) -> set[str]:
    ordered = sorted(candidates, key=lambda candidate: candidate.name)
    count = cohort_size(len(ordered), config, fewest)
    if (count := min(count, most or count)) < len(ordered):
        generator = seeds.generator(seed, "selection", round_number)
        ordered = _RULES[config.selection](ordered, count, generator)
    return {candidate.name for candidate in ordered}


def cohort_size(clients: int, config: ParticipationConfig, fewest: int) -> int:
    """`fewest` includes any quorum."""
    return max(round(config.share * clients), fewest)


def _at_random(pool: list[Candidate], count: int, rng: np.random.Generator) -> list[Candidate]:
    return [pool[i] for i in rng.choice(len(pool), count, replace=False)]


def _by_loss(pool: list[Candidate], count: int, rng: np.random.Generator) -> list[Candidate]:
    """Power-of-choice (Cho et al., 2020) in its rpow-d form, which goes by the last known loss."""
    sizes = np.array([candidate.examples for candidate in pool])
    drawn = rng.choice(len(pool), min(2 * count, len(pool)), replace=False, p=sizes / sizes.sum())
    short_list = [pool[i] for i in drawn]
    return sorted(short_list, key=lambda c: -math.inf if c.loss is None else -c.loss)[:count]


def _by_coverage(pool: list[Candidate], count: int, rng: np.random.Generator) -> list[Candidate]:
    """Greedily, the most overdue classes for each second of training.

    A class or a client is worth more for every round that it misses, so a slow site is picked less
    often than a fast one, but none is starved.
    """
    pool = [pool[i] for i in rng.permutation(len(pool))]  # ties fall at random
    holds = np.array([candidate.class_boxes for candidate in pool]) > 0  # (clients, classes)
    waited = np.array([candidate.rounds_since for candidate in pool], float)
    fastest = min((candidate.seconds for candidate in pool if candidate.seconds), default=1.0)
    seconds = np.array([candidate.seconds or fastest for candidate in pool]).clip(min=1e-6)
    overdue = np.where(holds, waited[:, None], waited.max()).min(axis=0)  # (classes,)

    holdings = holds.astype(float)  # once, and not in each product
    picked: list[int] = []
    for _ in range(count):
        value = (holdings @ overdue + waited / len(pool)) / seconds
        value[picked] = -1
        picked.append(int(value.argmax()))
        overdue[holds[picked[-1]]] = 0
    return [pool[i] for i in picked]


_RULES: dict[str, Callable[[list[Candidate], int, np.random.Generator], list[Candidate]]] = {
    "all": _at_random,  # where a round has no room for all
    "random": _at_random,
    "loss": _by_loss,
    "coverage": _by_coverage,
}
