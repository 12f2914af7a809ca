"""What follows from the declarations of a run's stages: what it may do, and what is refused."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from feddet.federation.stage import Clauses, Trait


@dataclass(frozen=True)
class Declaration:
    """Of a stage, or of a setting that needs something of the stages."""

    key: str  # the setting that turns it on
    traits: Clauses = field(default_factory=dict)
    rules_out: Clauses = field(default_factory=dict)
    title: str = ""  # what a message calls it, if it rules anything out
    fewest_clients: int = 1
    most_clients: int | None = None


class Conflict(NamedTuple):
    title: str
    key: str
    reason: str

    def __str__(self) -> str:
        return f"{self.title} cannot work with {self.key}: {self.reason}"


class Declarations(list[Declaration]):
    def has(self, trait: Trait) -> bool:
        return any(trait in each.traits for each in self)

    def allows(self, trait: Trait) -> bool:
        return not any(trait in each.rules_out for each in self)

    def refusals(self) -> Iterator[Conflict]:
        for one, other in permutations(self, 2):
            if trait := next((t for t in other.traits if t in one.rules_out), None):
                reason = f"{other.traits[trait]}, and {one.rules_out[trait]}"
                yield Conflict(one.title, other.key, reason)

    @property
    def fewest_clients(self) -> int:
        """With whose updates a round can close."""
        return max(each.fewest_clients for each in self)

    @property
    def most_clients(self) -> int | None:
        return min(filter(None, (each.most_clients for each in self)), default=None)
