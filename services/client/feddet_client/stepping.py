"""A round's steps against the clock: saving progress, reporting it, and stopping when told to."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import torch

from feddet.detectors import threads
from feddet.training.trainer import Job, Tally, Trainer
from feddet.v1 import federation_pb2 as pb
from feddet.wire.retries import Outdated
from feddet_client.memory import Memory
from feddet_client.site import Site

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 0.5


def take_steps(
    trainer: Trainer,
    job: Job,
    site: Site,
    memory: Memory,
    examples: int,
    pause: Callable[[Site], None],
) -> Tally:
    train, is_withheld = trainer.config.train, trainer.config.privacy.is_differential
    tally, snapshot = memory.progress(job.round_number)
    if tally.examples != examples or tally.steps > job.batches.per_round:
        tally, snapshot = Tally(examples=examples), None  # none saved, or the data has changed
    if snapshot:
        where = {"round": job.round_number, "client": site.name}
        log.info("resuming after step %d", tally.steps, extra=where)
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
                memory.save_progress(job.round_number, tally, trainer.snapshot())
                saved_s = tally.seconds
            if is_last or tally.seconds - reported_s >= _REPORT_EVERY_S:
                if not is_withheld:
                    site.attendance.report(_progress(job, tally, trainer.device))
                pause(site)
                reported_s = tally.seconds
            if not site.attendance.is_current():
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
        gpu_memory_bytes=torch.cuda.max_memory_reserved() if device.type == "cuda" else 0,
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
