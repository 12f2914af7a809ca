"""A site's steps in one round: saving progress, reporting it, and stopping when told to."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import torch

from feddet.detectors import threads
from feddet.detectors.device import peak_gpu_bytes
from feddet.federation.stage import Trait
from feddet.federation.strategies.base import LocalProblem, LocalResult
from feddet.training.batches import Batches
from feddet.training.private import Lots
from feddet.training.trainer import Diverged, Job, Tally, Trainer
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Outdated
from feddet_client.site import Site
from feddet_client.state.store import ClientState

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 0.5


@dataclass
class LocalTraining:
    """The trainer that a strategy drives. It brings `claims` and `state` up to date."""

    trainer: Trainer
    site: Site
    round_number: int
    batches: Batches | Lots | None  # None if the site has nothing to train on
    claims: pb.UpdateHeader
    state: ClientState
    pause: Callable[[Site], None]
    completed: float = 1.0

    def solve(self, problem: LocalProblem) -> LocalResult:
        if not self.batches:
            return self.trainer.no_result(problem)
        job = Job(self.round_number, self.batches, problem, self.state.moments, self.state.trainer)
        try:
            tally = self._take_steps(job)
            result = self.trainer.result(job, tally)
        except Diverged:
            if self.trainer.declared.allows(Trait.DIVERGENCE):
                raise
            log.error("training diverged, so only noise is sent: failing would tell of the images")
            return self.trainer.no_result(problem)
        if tally.skipped:
            message = "skipped %d of %d steps, whose loss or gradient was not finite"
            log.warning(message, tally.skipped, tally.steps, extra=self._where)
        self.claims.steps, self.claims.train_seconds = tally.steps, tally.seconds
        self.completed = tally.steps / self.batches.per_round
        self.claims.losses.update(tally.mean_losses())
        self.state = replace(
            self.state, moments=self.trainer.optimizer.moments(), trainer=tally.state
        )
        return result

    @property
    def _where(self) -> dict[str, object]:
        return {"round": self.round_number, "client": self.site.name}

    def _take_steps(self, job: Job) -> Tally:
        trainer, site, train = self.trainer, self.site, self.trainer.config.train
        tally, snapshot = site.store.progress(job.round_number)
        if tally.examples != self.claims.examples or tally.steps > job.batches.per_round:
            # Nothing was saved, or the data has changed since.
            tally, snapshot = Tally(examples=self.claims.examples), None
        if snapshot:
            log.info("resuming after step %d", tally.steps, extra=self._where)
        started = time.monotonic() - tally.seconds
        saved_s = reported_s = tally.seconds

        steps = trainer.train(job, tally, snapshot)
        with closing(steps), _stop_deferred() as stop_requests:
            for _ in steps:
                tally.seconds = time.monotonic() - started
                is_out_of_time = train.time_budget_s and tally.seconds >= train.time_budget_s
                is_last = is_out_of_time or tally.steps == job.batches.per_round
                # A long round is saved at its end too, so that a restart resumes the upload.
                unsaved_s = tally.seconds if is_last else tally.seconds - saved_s
                is_stopping = bool(stop_requests)  # read once, or it could stop without saving
                if is_stopping or unsaved_s >= train.save_every_s:
                    site.store.save_progress(job.round_number, tally, trainer.snapshot())
                    saved_s = tally.seconds
                if is_last or tally.seconds - reported_s >= _REPORT_EVERY_S:
                    if trainer.declared.allows(Trait.IMAGE_COUNTS):
                        site.session.report(_progress(job, tally, trainer.device))
                    self.pause(site)
                    reported_s = tally.seconds
                if not site.session.is_current():
                    raise Outdated("the round has closed")
                if is_stopping or is_last:
                    break
                threads.adapt()
        return tally


def _progress(job: Job, tally: Tally, device: torch.device) -> pb.Progress:
    return pb.Progress(
        round=job.round_number,
        steps=tally.steps,
        planned_steps=job.batches.per_round,
        images_per_second=tally.images / tally.seconds,
        gpu_memory_bytes=peak_gpu_bytes(device),
    )


@contextmanager
def _stop_deferred() -> Iterator[list[int]]:
    """Put off SIGTERM and Ctrl-C until the end of the block, which can see that one has come."""
    requests: list[int] = []
    usual = {
        number: signal.signal(number, lambda number, _: requests.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield requests
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        if requests:
            sys.exit(0)
