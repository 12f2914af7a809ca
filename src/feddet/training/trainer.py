"""One trainer lives as long as its client, and trains one round at a time."""

import logging
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel

from feddet.config.model import Config
from feddet.detectors.device import device_of
from feddet.detectors.interface import Detector
from feddet.detectors.masking import ClassMask
from feddet.detectors.state import batchnorms, load_state, named_tensors, read_state
from feddet.errors import FeddetError
from feddet.federation.schedule import rates
from feddet.tensors.files import with_prefix, without_prefix
from feddet.tensors.schema import Kind, Schema, Tensors
from feddet.training.batches import Batch, Batches
from feddet.training.optimizer import LocalOptimizer
from feddet.training.private import Lot, Lots, set_private_gradient

log = logging.getLogger(__name__)

_STEPS_THAT_REPAY_COMPILING = 10_000
_PREFETCH_THREADS = 4
_FLOAT16_LOSS_SCALE = 2.0**10
_MAX_SKIPS_IN_A_ROW = 20
_FASTEST_BATCHNORM_MOMENTUM = 0.4


class Diverged(FeddetError):
    def __init__(self, round_number: int) -> None:
        super().__init__(
            f"training diverged in round {round_number}: the loss or the weights are no longer "
            "finite. Start a run with a lower train.lr"
        )


@dataclass(frozen=True)
class Job:
    round_number: int
    batches: Batches | Lots
    weights: Tensors  # the global model's trained tensors
    correction: Tensors  # SCAFFOLD's c − cᵢ, else empty
    moments: Tensors  # from the client's last counted round, or empty


class Tally(BaseModel):
    """What a round has done so far."""

    examples: int = 0  # in the data that it was done on
    steps: int = 0
    images: int = 0  # in those steps, except under privacy per image
    skipped: int = 0  # of those, for a gradient that was not finite
    loss_sums: dict[str, float] = {}
    seconds: float = 0.0  # kept by whoever has the clock

    def mean_losses(self) -> dict[str, float]:
        return {name: total / (self.steps - self.skipped) for name, total in self.loss_sums.items()}


class Trainer:
    def __init__(self, detector: Detector, schema: Schema, config: Config) -> None:
        self._detector, self._schema, self.config = detector, schema, config
        self.device = device_of(detector)
        trained = schema.shapes(Kind.PARAMETER)
        for name, parameter in detector.network.named_parameters():
            parameter.requires_grad_(name in trained)
        parameters = {n: t for n, t in named_tensors(detector.network).items() if n in trained}
        self._parameters = list(parameters.values())
        self.optimizer = LocalOptimizer(
            parameters, schema, config.train, config.strategy, detector.precision
        )
        self._batchnorms = {
            name: (layer, layer.momentum) for name, layer in batchnorms(detector.network).items()
        }
        self._images_per_pass = config.train.images_per_pass
        self._first_scale = _FLOAT16_LOSS_SCALE if detector.precision == torch.float16 else 1.0
        self._loss_scale = self._first_scale
        self._mask = ClassMask(detector)
        self._skips_in_a_row = 0
        self._compiled = False

    def train(
        self, job: Job, tally: Tally, snapshot: Tensors | None = None
    ) -> Generator[None, None, None]:
        """Yield after each step, when the caller may take a snapshot, or stop."""
        if snapshot:
            load_state(self._detector, without_prefix("weights/", snapshot))
        else:
            load_state(self._detector, job.weights)
        self.optimizer.begin(job.weights, job.correction, snapshot or job.moments)
        if self.config.privacy.is_differential:  # the last job may have been another site's
            self._loss_scale, self._skips_in_a_row = self._first_scale, 0
        self._set_modes(job)
        self._compile_if_it_pays(job.batches.per_round * self.config.rounds)

        threads = _PREFETCH_THREADS if self.device.type == "cuda" else 0
        for batch in job.batches.of_round(job.round_number, tally.steps, threads):
            tally.steps += 1
            tally.images += len(batch) if isinstance(batch, Batch) else 0
            if (losses := self._step(batch, job.round_number)) is not None:
                self._skips_in_a_row = 0
                for name, loss in losses.items():
                    tally.loss_sums[name] = tally.loss_sums.get(name, 0) + loss
            else:
                tally.skipped += 1
                self._skips_in_a_row += 1
                if self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
                    raise Diverged(job.round_number)
            yield

    def snapshot(self) -> Tensors:
        weights = read_state(self._detector, self._schema.trained())
        return {**with_prefix("weights/", weights), **self.optimizer.snapshot()}

    def update(self, job: Job, tally: Tally) -> tuple[Tensors, Tensors]:
        """The delta, and SCAFFOLD's new cᵢ. FedSGD's delta is the gradient, negated."""
        sends_gradient = self.config.strategy.name == "fedsgd"
        taken = tally.steps - tally.skipped
        if sends_gradient and not taken:  # one bad batch is a whole round here, and no disaster
            return {name: np.zeros_like(array) for name, array in job.weights.items()}, {}
        kinds = [Kind.BUFFER, Kind.VARIANCE, *[Kind.PARAMETER] * (not sends_gradient)]
        delta = read_state(self._detector, self._schema.shapes(*kinds))
        for name, array in delta.items():
            array -= job.weights[name]
        if not taken or not all(np.isfinite(array).all() for array in delta.values()):
            raise Diverged(job.round_number)
        gradient = self.optimizer.mean_gradient(taken)
        if sends_gradient:
            return {**delta, **{n: np.negative(g, out=g) for n, g in gradient.items()}}, {}
        return delta, gradient

    def _step(self, batch: Batch | Lot, round_number: int) -> dict[str, float] | None:
        """The losses, or None if the gradient is not finite at any loss scale."""
        lr, decay = rates(batch.progress, round_number, self.config.train)
        if isinstance(batch, Lot):  # its losses are withheld
            privacy, divisor = self.config.privacy, self.config.train.images_per_step
            set_private_gradient(
                self._parameters, batch, self._backward, privacy, self._loss_scale, divisor
            )
            return {} if self.optimizer.step(lr, decay) else None
        while True:
            losses = self._backward(batch, self._loss_scale)
            if self.optimizer.step(lr, decay, self._loss_scale):
                return losses
            if self._loss_scale == 1:
                return None
            self._loss_scale /= 2

    def _set_modes(self, job: Job) -> None:
        self._detector.network.train()
        all_frozen = self.config.train.is_batchnorm_frozen(job.round_number)
        all_frozen |= self.config.privacy.is_differential
        # However short the round, the statistics must keep up with the weights.
        needed = min(_FASTEST_BATCHNORM_MOMENTUM, 3 / job.batches.per_round)
        for name, (layer, momentum) in self._batchnorms.items():
            layer.momentum = max(momentum or 0, needed)
            if all_frozen or self._schema.root[name].kind == Kind.FIXED:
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

    def _backward(self, batch: Batch, loss_scale: float) -> dict[str, float]:
        """Accumulate the batch's gradient, in smaller passes if the device runs out of memory."""
        while True:
            try:
                with self._mask.leaving_out(batch.left_out):
                    return self._backward_in_passes(batch, loss_scale)
            except torch.OutOfMemoryError:
                if self._images_per_pass == 1:
                    raise FeddetError(
                        "one image does not fit in the GPU's memory: use a smaller "
                        "train.image_size or model, or freeze part of it"
                    ) from None
            # Out here, the exception no longer holds the failed pass's activations.
            self._images_per_pass //= 2
            log.warning("out of memory: now %d images at a time", self._images_per_pass)
            self.optimizer.clear_gradients()
            torch.cuda.empty_cache()

    def _backward_in_passes(self, batch: Batch, loss_scale: float) -> dict[str, float]:
        # Not torch.manual_seed, which queues a call for each kind of device that is not in use.
        torch.default_generator.manual_seed(batch.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(batch.seed)
        total = torch.zeros((), device=self.device)
        for start in range(0, len(batch), self._images_per_pass):
            part = slice(start, start + self._images_per_pass)
            images, targets = batch.tensors(part, self.device)
            losses = self._detector.loss(images, targets, batch.progress)
            weighted = torch.stack(list(losses.values())) * (len(images) / len(batch))
            (weighted.sum() * loss_scale).backward()
            total = total + weighted.detach()
        return dict(zip(losses, total.tolist(), strict=True))
