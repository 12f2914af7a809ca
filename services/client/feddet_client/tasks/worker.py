"""Carries out tasks, one at a time, with the one model that this process has in memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from feddet.detectors import threads
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.errors import FeddetError
from feddet.federation.build import build
from feddet.federation.stage import ClientRound, Trait
from feddet.privacy.secure_sum import Breach
from feddet.runs.manifest import RunDescription
from feddet.tensors.schema import Tensors
from feddet.training.trainer import Diverged, Trainer
from feddet.v1 import federation_pb2 as pb
from feddet.v1.privacy_pb2 import SecureAnswer, SecureTask
from feddet.wire.retries import Outdated, Refused
from feddet_client.site import Site
from feddet_client.state.store import Upload
from feddet_client.state.weights_cache import weights_of
from feddet_client.tasks.local_training import LocalTraining
from feddet_client.tasks.masking import Masking
from feddet_client.tasks.scoring import counts_request
from feddet_client.tasks.sending import Sender
from feddet_client.tasks.stepping import Stepping

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, run: RunDescription, detector: Detector, pause: Callable[[Site], None]
    ) -> None:
        """`pause` is called now and then during training, with the site that is being trained."""
        self._run, self._detector, self._pause = run, detector, pause
        self._algorithm = build(run.config, run.tensors)
        self._trainer = Trainer(detector, run.tensors, run.config)
        steps = self._algorithm.steps
        self._stepping = steps and Stepping(run.config, steps, detector, self._trainer)
        self._pulled: tuple[str, int, Tensors] = ("", 0, {})

    @threads.following_load()
    def perform(self, site: Site, task: pb.AttendResponse) -> None:
        number = getattr(task, task.WhichOneof("task") or "").round
        where = {"round": number, "client": site.name}
        try:
            if self._stepping and task.HasField("step"):
                self._stepping.take_step(site, task.step)
            elif self._stepping and task.HasField("cohort"):
                self._stepping.get_ready(site, task.cohort)
            elif not self._stepping and task.HasField("train"):
                with _withdrawing_on_breach(site, task.train.secure):
                    self._train(site, task.train)
                log.info("update acknowledged", extra=where)
            elif task.HasField("secure"):
                with _withdrawing_on_breach(site, task.secure):
                    answer = Masking(site.name, site.home.state, task.secure).answer()
                    _submit(site, task.secure, answer)
            elif task.HasField("score"):
                self._score(site, task.score)
        except Outdated as why:
            log.info("carrying on without this task: %s", why, extra=where)
        except (Diverged, Refused) as error:
            if isinstance(error, Diverged):
                failure = pb.ReportFailureRequest(round=number, message=str(error))
                site.connection.call("ReportFailure", failure)
            if self._run.config.participation.quorum is None:  # the round cannot close without it
                if isinstance(error, Diverged):
                    raise FeddetError(f"{site.name}: {error}") from None
                raise
            log.error("%s", error, extra=where)

    def _weights(self, site: Site, number: int, sha256: str) -> Tensors:
        """A site that has just scored a round trains from the same weights next."""
        if self._stepping:
            self._stepping.follower.catch_up(site, sha256)
            return self._stepping.follower.checkpoint(site, number, sha256)
        if self._pulled[:2] != (site.name, number):
            self._pulled = ("", 0, {})
            weights = weights_of(number, sha256, site.home.state, site.pull, self._algorithm.codec)
            self._pulled = (site.name, number, weights)
        return self._pulled[2]

    def _score(self, site: Site, task: pb.ScoreTask) -> None:
        if not self._algorithm.declared.allows(Trait.SITE_SCORES):
            raise Outdated("a site's scores are withheld in this run")
        load_state(self._detector, self._weights(site, task.round, task.weights_sha256))
        confidence = self._run.config.scoring.confidence
        request = counts_request(task, self._detector, site.holdout, confidence)
        site.connection.call("SubmitCounts", request, site.session.is_current)

    def _train(self, site: Site, task: pb.TrainTask) -> None:
        site.store.keep_only(task.last_update_sha256, task.round)
        sender = Sender(site, task, self._algorithm.declared)
        sender.send(sender.stored_upload() or self._new_upload(site, task, sender))

    def _new_upload(self, site: Site, task: pb.TrainTask, sender: Sender) -> Upload:
        algorithm, config = self._algorithm, self._run.config.with_rounds(task.rounds)
        has_moments = config.train.keep_moments and not algorithm.declared.has(Trait.ONE_STEP)
        has_state = has_moments or algorithm.codec.is_lossy or site.labels.has_state
        before = site.store.load(task.last_update_sha256, task.round, is_expected=has_state)
        weights = self._weights(site, task.round - 1, task.weights_sha256)
        has_broadcast = algorithm.strategy.extra_codec
        broadcast = site.pull(pb.ARTIFACT_CORRECTION, task.round) if has_broadcast else {}

        batches, claims, state = site.labels.draw(
            task.round, config, self._detector, weights, before
        )
        local = LocalTraining(self._trainer, site, task.round, batches, claims, state, self._pause)
        now = ClientRound(weights, task.secure, sender.add_masks)
        payload, stages = algorithm.client_round(local, broadcast, state.stages, now)
        upload = sender.upload_of(payload, claims)
        # It is saved before the push, since after that it may be needed. A round may be one short
        # step, so nothing is written for a site that has no state.
        if has_state or not before.trainer.is_new or not local.state.trainer.is_new:
            site.store.save(task.round, upload.header.sha256, replace(local.state, stages=stages))
        sender.store(upload)
        return upload


@contextmanager
def _withdrawing_on_breach(site: Site, task: SecureTask) -> Iterator[None]:
    try:
        yield
    except Breach as breach:
        _submit(site, task, SecureAnswer(withdrawal=str(breach)))
        raise Outdated(f"it has left the secure sum: {breach}") from None


def _submit(site: Site, task: SecureTask, answer: SecureAnswer) -> None:
    request = pb.SubmitSecureRequest(attempt=task.attempt, answer=answer)
    site.connection.call("SubmitSecure", request, site.session.is_current)
