"""Carries out tasks, one at a time, with the one model that this process has in memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from feddet.detectors import threads
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.errors import FeddetError
from feddet.federation import scaffold
from feddet.federation.averaging import moved
from feddet.privacy.secure_sum import Breach
from feddet.runs.manifest import RunDescription
from feddet.tensors.coding import CODED_DELTA, CODED_VARIATE, Coding
from feddet.tensors.files import without_prefix
from feddet.tensors.schema import Tensors
from feddet.training.batches import Batches
from feddet.training.private import Lots
from feddet.training.pseudo_labels import followed
from feddet.training.trainer import Diverged, Job, Trainer, TrainerState
from feddet.v1 import federation_pb2 as pb
from feddet.v1.privacy_pb2 import SecureAnswer, SecureTask
from feddet.wire.retries import Outdated, Refused
from feddet_client.labelling import batches_of, current_stand_ins
from feddet_client.masking import Masking
from feddet_client.memory import Carried, Memory, Upload
from feddet_client.replica import weights_of
from feddet_client.scoring import counts_request
from feddet_client.sending import Sending
from feddet_client.site import Site
from feddet_client.stepping import take_steps

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, run: RunDescription, detector: Detector, pause: Callable[[Site], None]
    ) -> None:
        """`pause` is called now and then during training, with the site that is being trained."""
        self._run, self._detector, self._pause = run, detector, pause
        self._trainer = Trainer(detector, run.tensors, run.config)
        self._coding = Coding(run.tensors, run.config.transfer.preset)
        self._pulled: tuple[str, int, Tensors] = ("", 0, {})

    @threads.following_load()
    def perform(self, site: Site, task: pb.AttendResponse) -> None:
        number = max(task.train.round, task.score.round, task.secure.round)
        where = {"round": number, "client": site.name}
        try:
            if task.HasField("train"):
                with _withdrawing_on_breach(site, task.train.secure):
                    self._train(site, task.train)
                log.info("update acknowledged", extra=where)
            elif task.HasField("secure"):
                with _withdrawing_on_breach(site, task.secure):
                    answer = Masking(site.name, site.home.state, task.secure).answer()
                    _submit(site, task.secure, answer)
            else:
                self._score(site, task.score)
        except Outdated as why:
            log.info("carrying on without this task: %s", why, extra=where)
        except (Diverged, Refused) as error:
            if isinstance(error, Diverged):
                failure = pb.ReportFailureRequest(round=number, message=str(error))
                site.attendance.connection.call("ReportFailure", failure)
            if self._run.config.participation.quorum is None:  # the round cannot close without it
                if isinstance(error, Diverged):
                    raise FeddetError(f"{site.name}: {error}") from None
                raise
            log.error("%s", error, extra=where)

    def _weights(self, site: Site, number: int, sha256: str) -> Tensors:
        """A site that has just scored a round trains from the same weights next."""
        if self._pulled[:2] != (site.name, number):
            self._pulled = ("", 0, {})
            weights = weights_of(
                number, sha256, site.home.state, site.pull, self._run.tensors, self._coding
            )
            self._pulled = (site.name, number, weights)
        return self._pulled[2]

    def _score(self, site: Site, task: pb.ScoreTask) -> None:
        if self._run.config.privacy.is_differential:
            raise Outdated("a site's scores are withheld under differential privacy")
        load_state(self._detector, self._weights(site, task.round, task.weights_sha256))
        confidence = self._run.config.scoring.confidence
        request = counts_request(task, self._detector, site.holdout, confidence)
        site.attendance.connection.call("SubmitCounts", request, site.attendance.is_current)

    def _train(self, site: Site, task: pb.TrainTask) -> None:
        memory = Memory(site.home.state)
        memory.keep_only(task.last_update_sha256, task.round)
        sending = Sending(self._run, site, task, memory)
        if not (upload := sending.made_already()):
            sending.keep(upload := self._upload(site, task, memory, sending))
        sending.send(upload)

    def _upload(self, site: Site, task: pb.TrainTask, memory: Memory, sending: Sending) -> Upload:
        config = self._run.config.with_rounds(task.rounds)
        has_moments = self._trainer.optimizer.has_moments
        carries = self._coding.is_lossy or site.unlabelled or site.labeller or has_moments
        before = memory.carried(task.last_update_sha256, task.round, is_expected=bool(carries))
        weights = self._weights(site, task.round - 1, task.weights_sha256)
        found = current_stand_ins(
            site, config, task.round, self._detector, weights, before.stand_ins
        )
        claims = pb.UpdateHeader(examples=len(site.images))
        teacher = followed(before.teacher, weights, task.round, config) if site.labeller else {}
        batches: Batches | Lots | None
        if site.labeller:
            batches, claims = site.labeller.label(task.round, config, self._detector, teacher)
        else:
            batches = batches_of(site, config, found)

        if batches:
            start = weights
            if config.strategy.name != "fedsgd":  # or it would learn again what it has yet to send
                unsent = without_prefix(CODED_DELTA, before.owed).items()
                start = {**weights, **moved(weights, unsent, self._run.tensors)}
            correction = self._correction(site, task, before)
            job = Job(task.round, batches, start, correction, before.moments, before.trainer)
            update, state = self._update(site, job, memory, claims)
            moments = self._trainer.optimizer.moments()
        else:
            update, moments, state = self._no_update(), before.moments, before.trainer

        packed, owed = sending.packed(update, weights, self._coding, before.owed)
        upload = sending.upload(packed, claims)
        # Before the push, since after it they may be needed. A round may be one short step, so
        # nothing is written for a site that has nothing to carry.
        if carries or not before.trainer == state == TrainerState():
            variate = {n: part for n, part in packed.items() if n.startswith(CODED_VARIATE)}
            after = Carried(moments, owed, variate, found, teacher, state)
            memory.carry(task.round, upload.header.sha256, after)
        return upload

    def _update(
        self, site: Site, job: Job, memory: Memory, claims: pb.UpdateHeader
    ) -> tuple[tuple[Tensors, Tensors], TrainerState]:
        """Adds its steps, time and losses to `claims`."""
        try:
            tally = take_steps(self._trainer, job, site, memory, claims.examples, self._pause)
            update = self._trainer.update(job, tally)
        except Diverged:
            if not self._run.config.privacy.is_per_client:
                raise
            log.error("training diverged, so only noise is sent: failing would tell of the images")
            return self._no_update(), job.state
        if tally.skipped:
            where = {"round": job.round_number, "client": site.name}
            message = "skipped %d of %d steps, whose loss or gradient was not finite"
            log.warning(message, tally.skipped, tally.steps, extra=where)
        claims.steps, claims.train_seconds = tally.steps, tally.seconds
        claims.losses.update(tally.mean_losses())
        return update, tally.state

    def _no_update(self) -> tuple[Tensors, Tensors]:
        shapes = self._run.tensors.trained()
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, {}

    def _correction(self, site: Site, task: pb.TrainTask, before: Carried) -> Tensors:
        if not self._run.has_variates:
            return {}
        pulled = site.pull(pb.ARTIFACT_CORRECTION, task.round)
        if not self._coding.is_lossy:
            return pulled
        mean = dict(self._coding.variate_in(pulled))
        return scaffold.correction(mean, self._coding.variate_in(before.variate))


@contextmanager
def _withdrawing_on_breach(site: Site, task: SecureTask) -> Iterator[None]:
    try:
        yield
    except Breach as breach:
        _submit(site, task, SecureAnswer(withdrawal=str(breach)))
        raise Outdated(f"it has left the secure sum: {breach}") from None


def _submit(site: Site, task: SecureTask, answer: SecureAnswer) -> None:
    request = pb.SubmitSecureRequest(attempt=task.attempt, answer=answer)
    site.attendance.connection.call("SubmitSecure", request, site.attendance.is_current)
