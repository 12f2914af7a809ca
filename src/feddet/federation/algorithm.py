"""A round, at a client and at the aggregator, as functions from one state to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feddet.federation.aggregators.mean import Contribution, Mean
from feddet.federation.codecs.base import Codec, Encoder
from feddet.federation.optimizers.base import ServerOptimizer
from feddet.federation.refusals import Declarations
from feddet.federation.stage import ClientRound, ServerRound, StageStates, Trait
from feddet.federation.step_algorithm import StepAlgorithm
from feddet.federation.strategies.base import Strategy, Trainer
from feddet.federation.update_check import UpdateCheck
from feddet.tensors.schema import Schema, Tensors


@dataclass(frozen=True)
class Algorithm:
    schema: Schema
    strategy: Strategy
    codec: Codec  # of the global model's steps, and of an update inside its noise and masks
    encoder: Encoder  # that codec, with its noise and masks
    aggregator: Mean
    optimizer: ServerOptimizer
    declared: Declarations
    max_update_norm: float  # as a multiple of the norm of the global parameters
    steps: StepAlgorithm | None = None  # in place of the two methods below, if a round has many

    def client_round(
        self, trainer: Trainer, broadcast: Tensors, state: StageStates, now: ClientRound
    ) -> tuple[Tensors, StageStates]:
        """The payload to upload, and the client's state if that payload comes to count."""
        weights = now.weights
        if not self.declared.has(Trait.ONE_STEP):
            # The codec's residual is progress that the client has made and not yet sent. Starting
            # without it, the client would learn the same thing again.
            weights = {**weights, **self.schema.moved(weights, state.codec.items())}
        update, strategy = self.strategy.client_update(trainer, weights, broadcast, state.strategy)
        now = replace(now, completed=trainer.completed)
        payload, codec = self.encoder.encode(update.delta, state.codec, now)
        return {**payload, **update.extra}, StageStates(strategy, codec)

    def server_round(
        self,
        contributions: Sequence[Contribution],
        state: StageStates,
        now: ServerRound,
        check: UpdateCheck,
    ) -> tuple[Tensors, Tensors, StageStates]:
        """The next weights, the coded step to them if the codec is lossy, and the next state.

        It raises BadUpdate of a mean whose terms could not be checked one by one.
        """
        counted = sorted((c for c in contributions if c.weight), key=lambda each: each.client)
        if not counted:
            return now.weights, {}, state
        mean, aggregator = self.aggregator.aggregate(counted, state.aggregator, now)
        if self.declared.has(Trait.MASKED):
            check.check_sum(mean)
        step, optimizer = self.optimizer.step(mean, state.optimizer, now)
        coded, codec = self.codec.encode(step, state.codec)
        # The weights take the step as it is decoded, so that every client's copy can match them.
        weights = self.schema.moved(now.weights, self.codec.decode(coded.items()))
        state = replace(state, codec=codec, aggregator=aggregator, optimizer=optimizer)
        return weights, coded if self.codec.is_lossy else {}, state

    def check_against(self, weights: Tensors) -> UpdateCheck:
        forms, codecs = self.encoder.forms(), [self.codec]
        if extra := self.strategy.extra_codec:
            forms = [{**own, **more} for own, more in zip(forms, extra.forms(), strict=True)]
            codecs.append(extra)
        if self.declared.has(Trait.MASKED):
            codecs = []
        largest_norm = self.encoder.largest_norm(self.strategy.largest_norm)
        return UpdateCheck(self.schema, weights, forms, codecs, self.max_update_norm, largest_norm)

    @property
    def server_copies(self) -> int:
        """How many times the model's size the aggregator's state has."""
        stages = self.strategy, self.codec, self.optimizer
        return sum(stage.server_copies for stage in stages) + 2 * bool(self.steps)
