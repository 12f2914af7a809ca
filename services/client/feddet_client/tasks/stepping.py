"""A site's part in a round of many steps: it gets ready once, and then sends a term for each."""

import logging
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from feddet import seeds
from feddet.config.model import Config
from feddet.data.sample import census_of
from feddet.detectors.device import peak_gpu_bytes
from feddet.detectors.interface import Detector
from feddet.errors import FeddetError
from feddet.federation.step_algorithm import StepAlgorithm
from feddet.federation.strategies.base import LocalProblem, LocalResult
from feddet.privacy.cohort import CohortMember
from feddet.privacy.randomness import Words
from feddet.privacy.secure_sum import Breach
from feddet.tensors.files import to_bytes
from feddet.training.batches import Batches
from feddet.training.prefetch import AHEAD_OF_A_GPU, Prefetcher, Step
from feddet.training.trainer import Trainer, TrainerState
from feddet.v1.federation_pb2 import AttendRequest
from feddet.v1.steps_pb2 import CohortTask, Ready, StepAnswer, StepTask
from feddet_client.site import Site
from feddet_client.state.replica import Follower

log = logging.getLogger(__name__)


@dataclass
class _Prepared:
    task: CohortTask
    member: CohortMember
    batches: Prefetcher | None
    state: TrainerState


@dataclass
class _OneBatch:
    """The trainer that the strategy drives."""

    trainer: Trainer
    prepared: _Prepared
    task: StepTask
    answer: StepAnswer = field(default_factory=StepAnswer)
    completed: float = 1.0

    def solve(self, problem: LocalProblem) -> LocalResult:
        if not (batches := self.prepared.batches):
            raise Breach("it has nothing to train on")
        started, task = time.monotonic(), self.task
        draws = batches.of(_step_of(task))
        gradient, losses = self.trainer.gradient(
            problem.weights, draws, task.round, self.prepared.state
        )
        self.answer.train_seconds = time.monotonic() - started
        self.answer.losses.update({} if task.is_masked else losses)
        self.answer.gpu_memory_bytes = peak_gpu_bytes(self.trainer.device)
        return LocalResult({}, gradient)


class Stepping:
    def __init__(
        self, config: Config, algorithm: StepAlgorithm, detector: Detector, trainer: Trainer
    ) -> None:
        self._config, self._algorithm = config, algorithm
        self._detector, self._trainer = detector, trainer
        self.follower = Follower(algorithm, trainer)
        self._prepared = WeakKeyDictionary[Site, _Prepared]()

    def get_ready(self, site: Site, task: CohortTask) -> None:
        before = self._prepared.get(site)
        is_again = before and before.task.attempt == task.attempt  # its answer may have been lost
        member = before.member if before and is_again else CohortMember(site.name)
        ready = Ready(attempt=task.attempt, public_key=member.public_key, examples=site.examples)
        batches = None if task.is_for_census else self._batches(site, task, ready)
        state = before.state if before else TrainerState()
        ahead = AHEAD_OF_A_GPU if self._trainer.device.type == "cuda" else 1
        self._prepared[site] = _Prepared(
            task, member, Prefetcher(batches, ahead) if batches else None, state
        )
        site.session.send(AttendRequest(ready=ready))

    def take_step(self, site: Site, task: StepTask) -> None:
        answer = StepAnswer(attempt=task.attempt, step=task.step)
        try:
            prepared = self._prepared.get(site)
            if not prepared or prepared.member.public_key != task.public_key:
                raise Breach("it has no keys for this cohort")
            term = self._term(site, prepared, task, answer)
            if task.is_masked:
                prepared.member.mask(term, task.step, task.neighbours)
            elif self._algorithm.masks[site.connection.membership.invited]:
                raise FeddetError("the aggregator asks for an update without the run's masks")
            answer.payload = to_bytes({"term": term})
        except Breach as breach:
            answer = StepAnswer(attempt=task.attempt, step=task.step, withdrawal=str(breach))
        site.session.send(AttendRequest(step=answer))
        if answer.payload and prepared and prepared.batches:
            prepared.batches.prepare_after(_step_of(task))
        if answer.payload and task.step + 1 == task.steps:
            log.info("sent its last step", extra={"round": task.round, "client": site.name})

    def _term(self, site: Site, prepared: _Prepared, task: StepTask, answer: StepAnswer) -> Words:
        if prepared.task.is_for_census:
            return census_of(site.labelled_samples).row
        if not self.follower.follow(task):
            raise Breach("it lacks the model of this step")
        trainer, replica = _OneBatch(self._trainer, prepared, task, answer), self.follower.replica

        def term() -> Words:
            rng = seeds.generator(self._config.seed, "rounding", site.name, task.round, task.step)
            return self._algorithm.client_step(trainer, replica, task.share, task.bits, rng)

        return self._trainer.with_room(term)

    def _batches(self, site: Site, task: CohortTask, ready: Ready) -> Batches | None:
        """Its state is named by the weights of the round's start, so a repeat finds the same."""
        config = self._config.with_rounds(task.rounds).with_census(
            task.crop, task.mosaic, task.passes
        )
        self.follower.catch_up(site, task.version)
        site.store.keep_only(task.last_weights_sha256, task.round)
        is_kept = site.labels.has_state
        before = site.store.load(task.last_weights_sha256, task.round, is_expected=is_kept)
        weights = (
            self.follower.checkpoint(site, task.round - 1, task.weights_sha256) if is_kept else {}
        )
        batches, claims, state = site.labels.draw(
            task.round, config, self._detector, weights, before
        )
        if is_kept:
            site.store.save(task.round, task.weights_sha256, state)
        if claims.HasField("confident"):
            ready.confident = claims.confident
        assert batches is None or isinstance(batches, Batches)
        ready.examples, ready.usable = claims.examples, batches.images if batches else 0
        return batches


def _step_of(task: StepTask) -> Step:
    return Step(task.round, task.step, task.steps, task.images, task.draw)
