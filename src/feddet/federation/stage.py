"""What every stage declares of itself, and what it is told of the round."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar

from numpy.typing import NDArray

from feddet.tensors.arrays import Spread, in_turn
from feddet.tensors.flat import Layout
from feddet.tensors.schema import Tensors, TensorStream
from feddet.v1.privacy_pb2 import SecureTask, SecureTranscript

MAX_STRETCH = 4.0  # of an update that was cut short, or a few steps' noise would swamp the model


class Trait(Enum):
    """What a stage needs or does, which another stage may rule out."""

    # The aggregator learns these of each client.
    OWN_UPDATE = auto()
    LOSSES = auto()
    IMAGE_COUNTS = auto()  # of its images and steps, and its speed
    CLASS_COUNTS = auto()
    SITE_SCORES = auto()
    BATCHNORM_STATISTICS = auto()
    DIVERGENCE = auto()
    # These describe a payload.
    MASKED = auto()
    NONLINEAR = auto()
    LOSSY = auto()
    SPARSE = auto()
    VARIATE = auto()  # it holds more than the update
    MAY_BE_EMPTY = auto()
    # These describe training.
    MIXES_IMAGES = auto()  # one image bears on the gradient of another
    ONE_STEP = auto()  # a round is a single gradient
    STREAMED = auto()  # a round is many gradients, each summed as it is made
    LOCAL_STEPS = auto()  # a client must train a model of its own
    NOISED = auto()


Clauses = Mapping[Trait, str]


class Stage:
    """A stage keeps nothing between rounds. Its state is named tensors, which its caller stores.

    A config is refused if one stage has a trait that another rules out. The two clauses, joined by
    "and", are the reason that the user is given.
    """

    traits: ClassVar[Clauses] = {}
    rules_out: ClassVar[Clauses] = {}
    most_clients: ClassVar[int | None] = None  # in a secure sum
    server_copies = 0  # of the model, in its state at the aggregator


@dataclass(frozen=True)
class StageStates:
    """Each stage's own tensors, at a client or at the aggregator."""

    strategy: Tensors = field(default_factory=dict)
    codec: Tensors = field(default_factory=dict)
    aggregator: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class ClientRound:
    weights: Tensors  # the global model's, from which the round starts
    secure: SecureTask = field(default_factory=SecureTask)  # empty without a secure sum
    add_masks: Callable[[NDArray[Any]], None] | None = None
    completed: float = 1.0  # the share of its planned steps that the client took


@dataclass(frozen=True)
class ServerRound:
    number: int
    rounds: int  # in the run
    weights: Tensors
    transcript: SecureTranscript | None = None  # of a secure sum
    # From updates to their values side by side, as (updates, width) blocks from left to right.
    columns: Callable[[Sequence[TensorStream], Layout], Iterable[NDArray[Any]]] | None = None
    # Where a round has many steps: the share of it that is done halfway through this one, and the
    # steps that the run has taken with this one.
    within: float = 0.5
    steps: int | None = None
    spread: Spread = in_turn  # over the aggregator's cores

    @property
    def progress(self) -> float:
        return (self.number - 1 + self.within) / self.rounds


class BadUpdate(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason  # one of a fixed few words, fit for a metric's label
        self.detail = detail
