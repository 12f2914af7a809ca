"""One step of a round that has many, at a client and at the aggregator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from feddet.federation.aggregators.mean import Contribution, Mean
from feddet.federation.codecs.base import SMALL_TENSOR, StepBits
from feddet.federation.codecs.rounded_steps import LEVELS, RoundedSteps
from feddet.federation.codecs.whitened import SCALES, WHITENING, WhitenedGradients
from feddet.federation.optimizers.base import ServerOptimizer, centred
from feddet.federation.stage import ServerRound, StageStates
from feddet.federation.strategies.base import Strategy, Trainer
from feddet.privacy.randomness import Words
from feddet.tensors.arrays import HOST, Array, beside
from feddet.tensors.schema import Kind, Schema, Tensors

# Until the grid has come to fit the gradients, it is both wide and fine.
_MOST_BITS, _SUMS_TO_SETTLE = 16, 12
_HEADER_BYTES = 4096  # of a payload, with room for the census of a model that is smaller still
_RESIDUAL = "residual/"


class Replica(NamedTuple):
    """What a client knows of the global model."""

    weights: Mapping[str, Array]  # on the device that it trains on
    grid: Tensors


@dataclass(frozen=True)
class Term:
    """Of one client, where the aggregator needs each apart."""

    contribution: Contribution
    share: float
    row: Words


class StepAlgorithm:
    def __init__(
        self,
        schema: Schema,
        strategy: Strategy,
        bits: StepBits | None,
        aggregator: Mean,
        optimizer: ServerOptimizer,
        masks: Mapping[bool, bool],
    ) -> None:
        """With no `bits` nothing is rounded. `masks` is by whether a cohort has an invited site."""
        self._schema, self._strategy, self._bits = schema, strategy, bits or StepBits(8, 8)
        self._aggregator, self._optimizer, self.masks = aggregator, optimizer, masks
        shapes, sizes = schema.shapes(Kind.PARAMETER), schema.sizes(Kind.PARAMETER)
        self._large = large = {
            n: s for n, s in shapes.items() if bits and s[1:] and sizes[n] >= SMALL_TENSOR
        }
        self._gradients = WhitenedGradients(schema, large, strategy.largest_value)
        self._steps = RoundedSteps(schema, large, self._bits.down, optimizer.centred)
        self.words = self._gradients.size  # of a term, given its bits
        self.max_bytes = 4 * self.words(_MOST_BITS) + _HEADER_BYTES

    def bits_for(self, clients: int, state: StageStates) -> int:
        """The clients' rounding errors add up, so four times as many need one more bit."""
        if state.codec["sums"] < _SUMS_TO_SETTLE:
            return _MOST_BITS
        return self._bits.up + sum(clients > most for most in (4, 16, 64, 256))

    def started(self, state: StageStates) -> StageStates:
        return replace(state, codec=state.codec or self._gradients.first_state())

    def grid_of(self, state: StageStates) -> Tensors:
        return {name: state.codec[name] for name in (SCALES, WHITENING)}

    def client_step(
        self, trainer: Trainer, held: Replica, share: float, bits: int, rng: np.random.Generator
    ) -> Words:
        """The client's term of the sum, not yet masked."""
        update, _ = self._strategy.client_update(trainer, held.weights, {}, {})
        # The part that the step would ignore is not worth any bits.
        gradient = {
            n: centred(a) if n in self._optimizer.centred else a for n, a in update.delta.items()
        }
        return self._gradients.encode_term(gradient, held.grid, share, bits, rng)

    def server_step(
        self, total: Words, terms: Sequence[Term], bits: int, state: StageStates, now: ServerRound
    ) -> tuple[Tensors, Tensors, StageStates]:
        """The next weights, the move that takes a replica to them, and the next state.

        `total` is the sum of all the terms. Those are given too only if the rule needs them.
        """

        def decoded(row: Words, share: float) -> Tensors:
            return self._gradients.decode_sum(row, state.codec, share, bits, now.spread)

        if terms:
            own = [replace(t.contribution, payload=decoded(t.row, t.share).items()) for t in terms]
            mean, _ = self._aggregator.aggregate(own, {}, now)
        else:
            mean = decoded(total, 1.0)
        codec = self._gradients.next_state(mean, state.codec, now.spread)
        now = replace(now, steps=int(codec["sums"]))
        step, optimizer = self._optimizer.step(mean, state.optimizer, now)
        # With error feedback, or the rounding would add up to a random walk of the weights.
        now.spread(lambda n: np.add(step[n], codec.get(_RESIDUAL + n, 0), out=step[n]), self._large)
        coded, taken = self._steps.encode(step, int(codec["sums"]), now.spread)
        weights = dict(now.weights)

        def take(name: str) -> None:
            weights[name] = np.asarray(weights[name] + taken[name])
            if name in self._large:
                np.subtract(step[name], taken[name], out=step[name])

        now.spread(take, taken)
        residual = {_RESIDUAL + name: step[name] for name in self._large}
        after = replace(state, codec={**codec, **residual}, optimizer=optimizer)
        news = {n: a for n, a in self.grid_of(after).items() if a is not state.codec[n]}
        return weights, {**coded, **news}, after

    def moved(self, held: Replica, move: Tensors, where: Array = HOST) -> Replica:
        """A move holds a coded step or whole weights, and whatever is new of the grid."""
        if LEVELS in move:
            weights = {n: held.weights[n] + a for n, a in self._steps.decode(move, where).items()}
        else:
            weights = {name: beside(where, move[name]) for name in self._schema.trained()}
        news = {name: move[name] for name in (SCALES, WHITENING) if name in move}
        return Replica({**held.weights, **weights}, {**held.grid, **news})
