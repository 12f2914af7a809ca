"""One trainer lives as long as its client process, and trains one round at a time.

The process may host several sites. So the trainer keeps nothing from one round to the next: all
that a site carries over comes with its job, and leaves with its tally.
"""

import math
import random
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from feddet.config.model import Config
from feddet.detectors.cuda_graphs import Graphs
from feddet.detectors.device import device_of, for_coding, images_per_pass
from feddet.detectors.interface import Detector
from feddet.detectors.masking import ClassMask
from feddet.detectors.out_of_memory import PassSize, Result
from feddet.detectors.state import batchnorms, load_state, named_tensors, read_state
from feddet.errors import FeddetError
from feddet.federation.build import declarations
from feddet.federation.schedule import rates
from feddet.federation.stage import Trait
from feddet.federation.strategies.base import LocalProblem, LocalResult
from feddet.tensors.arrays import Array
from feddet.tensors.files import with_prefix, without_prefix
from feddet.tensors.schema import Kind, Schema, Tensors
from feddet.training.batches import Batch, Batches
from feddet.training.buffers import SavedBuffers
from feddet.training.loss_scale import LossScale
from feddet.training.optimizer import LocalOptimizer
from feddet.training.prefetch import AHEAD_OF_A_GPU
from feddet.training.private import Lot, Lots, set_private_gradient

_STEPS_THAT_REPAY_COMPILING = 10_000
_MAX_SKIPS_IN_A_ROW = 20
_FASTEST_BATCHNORM_MOMENTUM = 0.4


class Diverged(FeddetError):
    def __init__(self, round_number: int) -> None:
        super().__init__(
            f"training diverged in round {round_number}: the loss or the weights are no longer "
            "finite. If no other site diverges, check this one's images and labels. Otherwise "
            "start a run with a lower train.lr"
        )


class TrainerState(BaseModel):
    """What one site's earlier steps mean for its next."""

    skips_in_a_row: int = 0
    loss_scale: LossScale = LossScale()
    pass_size: PassSize = PassSize()

    @property
    def is_new(self) -> bool:
        return self == TrainerState()


@dataclass(frozen=True)
class Job:
    round_number: int
    batches: Batches | Lots
    problem: LocalProblem
    moments: Tensors  # from the client's last counted round, or empty
    state: TrainerState = field(default_factory=TrainerState)  # from the same round


class Tally(BaseModel):
    """What a round has done so far."""

    examples: int = 0  # in the data that it was done on
    steps: int = 0
    images: int = 0  # in those steps, except under privacy per image
    skipped: int = 0  # of those, for a loss or gradient that was not finite
    loss_sums: dict[str, float] = {}
    seconds: float = 0.0  # kept by whoever has the clock
    state: TrainerState = TrainerState()  # after those steps

    def mean_losses(self) -> dict[str, float]:
        return {name: total / (self.steps - self.skipped) for name, total in self.loss_sums.items()}


class Trainer:
    def __init__(self, detector: Detector, schema: Schema, config: Config) -> None:
        self._detector, self.schema, self.config = detector, schema, config
        self.device, self.declared = device_of(detector), declarations(config)
        trained = schema.shapes(Kind.PARAMETER)
        for name, parameter in detector.network.named_parameters():
            parameter.requires_grad_(name in trained)
        parameters = {n: t for n, t in named_tensors(detector.network).items() if n in trained}
        self._names, self._parameters = list(parameters), list(parameters.values())
        self.optimizer = LocalOptimizer(parameters, schema, config.train, detector.precision)
        self._batchnorms = {
            name: (layer, layer.momentum) for name, layer in batchnorms(detector.network).items()
        }
        self._first_buffers = SavedBuffers(detector.network)
        self._buffers_before_step = SavedBuffers(detector.network)
        self._mask = ClassMask(detector)
        self._compiled = False
        self._held: tuple[object, int] = None, -1  # weights, and the detector's count of loads then

    def train(
        self, job: Job, tally: Tally, snapshot: Tensors | None = None
    ) -> Generator[None, None, None]:
        """Yield after each step, when the caller may take a snapshot, or stop."""
        self._first_buffers.restore()  # those that are not averaged are in no job's weights
        self.optimizer.clear_gradients()
        if snapshot:
            load_state(self._detector, without_prefix("weights/", snapshot))
        else:
            load_state(self._detector, job.problem.weights)
            tally.state = job.state.model_copy(deep=True)
        self.optimizer.begin(job.problem, snapshot or job.moments)
        self._set_modes(job.round_number, job.batches.per_round)
        self._compile_if_it_pays(job.batches.per_round * self.config.rounds)

        threads = AHEAD_OF_A_GPU if self.device.type == "cuda" else 0
        for batch in job.batches.of_round(job.round_number, tally.steps, threads):
            tally.steps += 1
            tally.images += len(batch) if isinstance(batch, Batch) else 0
            if (losses := self._step(batch, job.round_number, tally.state)) is not None:
                tally.state.skips_in_a_row = 0
                for name, loss in losses.items():
                    tally.loss_sums[name] = tally.loss_sums.get(name, 0) + loss
            else:
                tally.skipped += 1
                tally.state.skips_in_a_row += 1
                if tally.state.skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
                    raise Diverged(job.round_number)
            yield

    def gradient(
        self,
        weights: Mapping[str, Array],
        draws: Iterable[Batch],
        round_number: int,
        state: TrainerState,
    ) -> tuple[dict[str, Array], dict[str, float]]:
        """The clipped gradient and the losses, of the first of those batches that is finite.

        BatchNorm must be frozen. The gradient stays on the device.
        """
        self._hold(weights, round_number)
        gradient: dict[str, Array] = {}

        def use() -> bool:
            taken = self.optimizer.take_gradients() or ()
            gradient.update(zip(self._names, map(for_coding, taken), strict=False))
            return bool(taken)

        for batch in islice(draws, _MAX_SKIPS_IN_A_ROW):
            if (losses := self._use_gradient(batch, use, state)) is not None:
                return gradient, losses
        raise Diverged(round_number)

    def with_room(self, work: Callable[[], Result]) -> Result:
        """For other work on the device, which is repeated if memory is short."""
        return PassSize().fit(1, lambda _: work(), self._make_room)

    def snapshot(self) -> Tensors:
        weights = read_state(self._detector, self.schema.trained())
        return {**with_prefix("weights/", weights), **self.optimizer.snapshot()}

    def result(self, job: Job, tally: Tally) -> LocalResult:
        problem, taken = job.problem, tally.steps - tally.skipped
        if not problem.descends and not taken:  # one bad batch is a whole round, and no disaster
            return self.no_result(problem)
        kinds = [Kind.BUFFER, Kind.VARIANCE, *[Kind.PARAMETER] * problem.descends]
        delta = read_state(self._detector, self.schema.shapes(*kinds))
        for name, array in delta.items():
            array -= problem.weights[name]
        if not taken or not all(np.isfinite(array).all() for array in delta.values()):
            raise Diverged(job.round_number)
        return LocalResult(delta, self.optimizer.mean_gradient(taken))

    def no_result(self, problem: LocalProblem) -> LocalResult:
        """That of a round with no steps."""
        names = (
            problem.weights,
            self.schema.shapes(Kind.PARAMETER) if problem.wants_gradient else (),
        )
        return LocalResult(*({n: np.zeros_like(problem.weights[n]) for n in of} for of in names))

    @torch.no_grad()
    def _hold(self, weights: Mapping[str, Array], round_number: int) -> None:
        """From step to step only the parameters change, and from site to site nothing does."""
        detector, (held, loads) = self._detector, self._held
        if loads != detector.loads or not detector.network.training:
            self._first_buffers.restore()
            load_state(detector, weights)
            self._set_modes(round_number, steps=1)
            self._compile_if_it_pays(0)
            if self.device.type == "cuda" and not self._compiled:
                detector.graphs = detector.graphs or Graphs(detector.network, detector.forward)
        elif weights is not held:
            for name, parameter in zip(self._names, self._parameters, strict=True):
                parameter.copy_(torch.as_tensor(weights[name]))
        self._held = weights, detector.loads

    def _step(
        self, batch: Batch | Lot, round_number: int, state: TrainerState
    ) -> dict[str, float] | None:
        """The losses, or None if the step had to be skipped."""
        descend = partial(
            self.optimizer.step, *rates(batch.progress, round_number, self.config.train)
        )
        if isinstance(batch, Batch):
            return self._use_gradient(batch, descend, state)
        divisor = self.config.train.images_per_step
        set_private_gradient(self._parameters, batch, self._use_alone, divisor)
        return {} if descend() else None  # its losses are withheld

    def _use_alone(self, example: Batch, use: Callable[[], bool]) -> None:
        """All images start from one scale and one state, so none bears on another's gradient."""
        self._use_gradient(example, use, TrainerState())
        self._buffers_before_step.restore()

    def _use_gradient(
        self, batch: Batch, use: Callable[[], bool], state: TrainerState
    ) -> dict[str, float] | None:
        """Call `use` with the batch's gradient on the parameters. It says whether that is finite.

        After an overflow in float16 the pass is repeated at the lowered scale, and then in float32.
        Returns the losses, or None for a batch that is never finite, which leaves no trace.
        """
        self._buffers_before_step.save()
        own, scale = self._detector.precision, state.loss_scale.model_copy()
        precisions = [own, own, torch.float32] if own == torch.float16 else [own]
        most = self.config.train.batch_size or images_per_pass(self.device, batch.pixels_each)
        images = math.ceil(len(batch) / math.ceil(len(batch) / most))  # in passes of one size
        while precisions:
            precision = precisions.pop(0)
            scaler = scale.scaler(self.device, precision)
            with self._detector.in_precision(precision), self._mask.leaving_out(batch.left_out):
                backward = partial(self._backward, batch, scaler)
                losses = state.pass_size.fit(images, backward, self._make_room)
            if not math.isfinite(sum(losses.values())):
                precisions = precisions[-1:]  # no scale mends the forward pass
            elif scale.step(scaler, self._parameters, use):
                state.loss_scale = scale
                return losses
            self._undo_passes()
        return None

    def _make_room(self) -> None:
        self._undo_passes()
        if self._detector.graphs:
            self._detector.graphs.give_up()

    def _undo_passes(self) -> None:
        self.optimizer.clear_gradients()
        self._buffers_before_step.restore()

    def _set_modes(self, round_number: int, steps: int) -> None:
        self._detector.network.train()
        all_frozen = self.config.train.is_batchnorm_frozen(round_number)
        all_frozen |= not self.declared.allows(Trait.BATCHNORM_STATISTICS)
        # However short the round, the statistics must keep up with the weights.
        needed = min(_FASTEST_BATCHNORM_MOMENTUM, 3 / steps)
        for name, (layer, momentum) in self._batchnorms.items():
            layer.momentum = max(momentum or 0, needed)
            if all_frozen or self.schema.root[name].kind == Kind.FIXED:
                layer.eval()

    def _compile_if_it_pays(self, steps_in_run: int) -> None:
        wanted = self.config.train.compile
        if wanted is None:
            wanted = self.device.type == "cuda" and steps_in_run >= _STEPS_THAT_REPAY_COMPILING
        if wanted and not self._compiled:
            # Unless it was asked for, a missing compiler or an old GPU only costs speed.
            import torch._dynamo.config as compiler

            compiler.suppress_errors = self.config.train.compile is None
            self._detector.network.compile()
            self._compiled = True

    def _backward(self, batch: Batch, scaler: GradScaler, pass_size: int) -> dict[str, float]:
        """Accumulate the batch's scaled gradient, and return its losses."""
        random.seed(batch.seed)  # a plug-in's detector may draw from these two as well
        np.random.seed(batch.seed % 2**32)
        # Not torch.manual_seed, which queues a call for each kind of device that is not in use.
        torch.default_generator.manual_seed(batch.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(batch.seed)
        total = torch.zeros((), device=self.device)
        for start in range(0, len(batch), pass_size):
            names, losses = self._pass(batch, slice(start, start + pass_size), scaler)
            total = total + losses
        return dict(zip(names, total.tolist(), strict=True))

    def _pass(self, batch: Batch, part: slice, scaler: GradScaler) -> tuple[list[str], Tensor]:
        """None of autograd's nodes outlives this, or it would spoil a CUDA graph's recording."""
        images, targets = batch.tensors(part, self.device)
        losses = self._detector.loss(images, targets, batch.progress)
        weighted = torch.stack(list(losses.values())) * (len(images) / len(batch))
        scaler.scale(weighted.sum()).backward()
        return list(losses), weighted.detach()
