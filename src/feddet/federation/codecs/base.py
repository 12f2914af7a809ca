"""The exact codec, which is also the interface of the others, and error feedback."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from feddet.federation.codecs.fixed_point import FixedPoint, SummableCodec
from feddet.federation.stage import ClientRound, Stage, Trait
from feddet.tensors.files import select, with_prefix
from feddet.tensors.schema import Kind, Schema, Tensors, TensorStream

# For each tensor of a payload, its safetensors type and its shape. None is a row of any length.
Contents = Mapping[str, tuple[str, tuple[int, ...] | None]]

SMALL_TENSOR = 2048  # values. Biases and norms' gains are few, and matter far more than the rest


class Part(NamedTuple):
    """Which tensors a codec covers, and how their names start in a payload."""

    kinds: tuple[Kind, ...]
    plain_prefix: str
    coded_prefix: str


DELTA = Part((Kind.PARAMETER, Kind.BUFFER, Kind.VARIANCE), "", "coded-delta/")
VARIATE = Part((Kind.PARAMETER,), "variate/", "coded-variate/")


class StepBits(NamedTuple):
    """For each value of a large tensor, in a round of many steps."""

    up: int  # of a gradient, among at most four clients
    down: int


class Encoder(Protocol):
    """A client's side of a codec, which noise and masks can wrap."""

    def encode(self, update: Tensors, state: Tensors, now: ClientRound) -> tuple[Tensors, Tensors]:
        """The payload, and the state for the next round."""

    def forms(self) -> list[Contents]:
        """Each form that a payload may take."""

    def largest_norm(self, norm: float | None) -> float | None:
        """Of the parameters in a payload, given that of the update."""


class Codec(Stage):
    """Sends each tensor as float32, under its own name."""

    is_lossy = False
    steps_kept = 0  # coded steps of the global model, for a client that has fallen behind
    step_bits: ClassVar[StepBits | None] = None  # with none, steps are exact
    _norm_slack = 1.1

    def __init__(self, schema: Schema, part: Part = DELTA) -> None:
        self.schema, self.part, self.shapes = schema, part, schema.shapes(*part.kinds)

    def encode(
        self, update: Tensors, state: Tensors, now: ClientRound | None = None
    ) -> tuple[Tensors, Tensors]:
        return with_prefix(self.part.plain_prefix, update), state

    def decode(self, payload: TensorStream) -> TensorStream:
        """Read afresh, one tensor at a time, whenever it is iterated. It may raise BadUpdate."""
        return select(payload, self.part.plain_prefix, self.shapes)

    def forms(self) -> list[Contents]:
        return [{self.part.plain_prefix + n: ("F32", shape) for n, shape in self.shapes.items()}]

    def largest_norm(self, norm: float | None) -> float | None:
        return norm and self._norm_slack * norm

    def for_variates(self) -> "Codec":
        return type(self)(self.schema, VARIATE)

    def summable(self, largest_value: float) -> SummableCodec:
        """Its form under masks. A codec that has none declares that it is nonlinear."""
        return FixedPoint(self.schema, self.shapes, largest_value)


class Auto(Codec):
    """Exact for a round's one update, and coded for its many steps."""

    step_bits = StepBits(5, 1)


class LossyCodec(Codec, ABC):
    """Error feedback (Seide et al., 2014): what one payload leaves out is added to the next.

    That residual is its state. A client that cannot code may always send float32.
    """

    traits = {Trait.LOSSY: "the codec is lossy"}
    server_copies = 1
    is_lossy = True
    steps_kept = 16
    _norm_slack = 30  # how many rounds' worth of gradients it may send at once

    def __init__(self, schema: Schema, part: Part = DELTA) -> None:
        super().__init__(schema, part)
        self.large = schema.sizes(Kind.PARAMETER, at_least=SMALL_TENSOR)  # those with a residual

    @abstractmethod
    def compress(self, tensors: Tensors) -> Tensors: ...

    @abstractmethod
    def decompress(self, coded: Tensors) -> Iterator[tuple[str, NDArray[Any]]]: ...

    @abstractmethod
    def coded_form(self) -> Contents: ...

    def encode(
        self, update: Tensors, state: Tensors, now: ClientRound | None = None
    ) -> tuple[Tensors, Tensors]:
        due = {**update, **{name: update[name] + residual for name, residual in state.items()}}
        coded = self.compress(due)
        residual = {n: due[n] - sent for n, sent in self.decompress(coded) if n in self.large}
        return with_prefix(self.part.coded_prefix, coded), residual

    def decode(self, payload: TensorStream) -> TensorStream:
        return _Decoded(self, select(payload, self.part.coded_prefix), super().decode(payload))

    def forms(self) -> list[Contents]:
        coded = {self.part.coded_prefix + name: form for name, form in self.coded_form().items()}
        return [*super().forms(), coded]


@dataclass(frozen=True)
class _Decoded:
    codec: LossyCodec
    coded: TensorStream
    plain: TensorStream

    def __iter__(self) -> Iterator[tuple[str, NDArray[Any]]]:
        return self.codec.decompress(coded) if (coded := dict(self.coded)) else iter(self.plain)
