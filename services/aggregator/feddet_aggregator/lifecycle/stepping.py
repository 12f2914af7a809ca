"""Collecting a round of many steps, each one sum over a cohort.

A cohort lasts until the round ends or a member is lost. The next goes on from the same step, so a
lost site costs one step. Only the aggregator's own death makes a round begin again.
"""

import logging
import secrets
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from feddet.config.loading import settings_of, validate
from feddet.federation import census
from feddet.federation.aggregators.mean import Contribution
from feddet.federation.quorum import Quorum
from feddet.federation.stage import Trait
from feddet.federation.step_algorithm import StepAlgorithm, Term
from feddet.federation.step_plan import SiteSize, batch_sizes, steps_in_round, weights_kept
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Member
from feddet.v1 import federation_pb2 as pb
from feddet.v1.steps_pb2 import CohortTask, Ready, StepAnswer, StepTask
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.cohort import Cohort, OpenSum, check_ready, weight_of
from feddet_aggregator.lifecycle.collecting import Collector, TrainTaskFor
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Request, Requests
from feddet_aggregator.lifecycle.update_headers import MAX_LOSSES
from feddet_aggregator.store.live_model import LiveModel

log = logging.getLogger(__name__)

_STEPS_TIMED = 5  # whose median is a site's speed
_MOST_WITHDRAWALS = 3  # in a round


@dataclass
class _Tally:
    """One client's part in a round so far."""

    ready: Ready
    steps: int = 0
    images: int = 0
    seconds: float = 0.0
    loss_sums: Counter[str] = field(default_factory=Counter)


class StepCollector(Collector):
    def __init__(
        self, run: Run, requests: Requests, model: LiveModel, algorithm: StepAlgorithm
    ) -> None:
        super().__init__(run, requests)
        self._model, self._algorithm = model, algorithm
        self._number = self._step = self._steps = 0
        self._tallies: dict[str, _Tally] = {}
        self._local: set[str] = set()
        self._withdrawals = Counter[str]()
        self._seconds_per_image = defaultdict[str, deque[float]](lambda: deque(maxlen=_STEPS_TIMED))

    def collect(self, number: int, invited: set[str], task_for: TrainTaskFor) -> Flow[bool]:
        self._model.rewind()
        self._withdrawals.clear()
        self._number, self._step, self._steps, self._tallies = number, 0, 0, {}
        self.updates, staying, lost = Quorum(waiting_for=set(invited)), invited, set[str]()
        while not self._steps or self._step < self._steps:
            asked = set(roster.names(self._run)) if census.is_awaited(self._run.config) else staying
            if not (cohort := (yield from self._form(asked - lost, task_for))):
                return False
            if census.is_awaited(self._run.config):
                lost = yield from self._take_census(cohort)
            elif cohort.ready:
                lost = yield from self._take_steps(cohort)
                staying = set(cohort.ready)
            else:  # every site labels itself, and none is sure of anything yet
                break
        self._record()
        return True

    def _form(self, invited: set[str], task_for: TrainTaskFor) -> Flow[Cohort | None]:
        run, config, attempt = self._run, self._run.config, secrets.token_bytes(16)
        is_for_census, augment = census.is_awaited(config), config.train.augment

        def cohort_task_for(member: Member) -> pb.AttendResponse:
            train = task_for(member)
            task = CohortTask(
                round=train.round,
                rounds=train.rounds,
                attempt=attempt,
                version=self._model.version,
                weights_sha256=train.weights_sha256,
                last_weights_sha256=train.last_update_sha256,
                is_for_census=is_for_census,
                crop=0 if augment.crop == "auto" else augment.crop,
                mosaic=augment.mosaic or 0,
                passes=config.train.passes,
            )
            return pb.AttendResponse(cohort=task)

        def accept(name: str, ready: Ready) -> Ready:
            check_ready(member := run.members.named(name), ready, config)  # type: ignore[arg-type]
            if member and member.examples != ready.examples:
                run.members.describe(name, ready.examples, member.class_boxes)
            return ready

        quorum = self._requests.quorum_of_clients()
        request = Request("ready", attempt, cohort_task_for, quorum, self._number, accept)
        names = set(roster.names(run))
        reserves = partial(roster.names, run)
        has_enough = yield from self._requests.collect(
            request, invited & names, reserves, self._lacks_clients
        )
        if not has_enough or self._lacks_clients():
            return None
        self._local = {member.name for member in run.members.roster() if member.local}
        for name, ready in request.replies.items():
            self._tallies.setdefault(name, _Tally(ready)).ready = ready
        ready = {n: r for n, r in sorted(request.replies.items()) if weight_of(r, config)}
        return Cohort(attempt, ready, self._algorithm.masks[not ready.keys() <= self._local])

    def _lacks_clients(self) -> bool:
        return not roster.has_enough(self._run)

    def _take_census(self, cohort: Cohort) -> Flow[set[str]]:
        total, self._tallies = OpenSum(census.WORDS), {}
        request = yield from self._sum(cohort, cohort.common_task(self._number), total)
        if request.replies.keys() != cohort.ready.keys():
            return self._lost(cohort, request)
        config, sites = self._run.config, self._sites(cohort)
        chosen = census.Census(total.total).augmentation(config) | census.length(sites, config)
        self._run.reconfigure(validate(settings_of(config) | chosen))
        log.info("the census sets %s", ", ".join(f"{key}={v}" for key, v in chosen.items()))
        return set()

    def _take_steps(self, cohort: Cohort) -> Flow[set[str]]:
        """Until the round ends, or a member is lost. Returns those who are not to be waited for."""
        run, config, move, first = self._run, self._run.config, b"", self._step
        self._steps = self._steps or steps_in_round(self._sites(cohort), config)
        if cohort.is_masked and len(cohort.ready) == 1:
            log.warning("it is alone, so no mask hides it", extra={"client": min(cohort.ready)})
        while (step := self._step) < self._steps:
            if step - first in (0, _STEPS_TIMED):
                self._plan(cohort)
            task, bits = cohort.common_task(self._number), self._model.bits_for(len(cohort.ready))
            task.MergeFrom(StepTask(step=step, steps=self._steps, bits=bits, payload=move))
            task.version, task.moved_from = self._model.version, self._model.moved_from
            total = OpenSum(
                self._algorithm.words(bits), keeps_terms=run.declared.has(Trait.OWN_UPDATE)
            )
            request = yield from self._sum(cohort, task, total)
            if request.replies.keys() != cohort.ready.keys():
                return self._lost(cohort, request)
            terms = [
                Term(
                    Contribution(n, 1, (), weight=weight_of(cohort.ready[n], config)),
                    cohort.shares[n],
                    row,
                )
                for n, row in sorted(total.terms.items())
            ]
            within = (step + 0.5) / self._steps
            move = yield from self._model.step(total.total, terms, bits, self._number, within)
            self._step += 1
            for name, answer in request.replies.items():
                self._count(name, answer, cohort.batch_sizes[name])
        return set()

    def _sum(self, cohort: Cohort, task: StepTask, total: OpenSum) -> Flow[Request]:
        run, quorum = self._run, self._requests.quorum_of_clients()
        quorum.needed = min(quorum.needed, len(cohort.ready))
        task_for = partial(cohort.task_for, task)
        tag = cohort.attempt, task.step
        request = Request("step", tag, task_for, quorum, self._number, total.add)

        def is_broken() -> bool:
            if quorum.deadline and run.clock() >= quorum.deadline:  # a spare may take its place
                for name in quorum.waiting_for:
                    run.presence[name].is_unresponsive = True
            has_lost_one = len(quorum.waiting_for) + len(quorum.answered) < len(cohort.ready)
            return has_lost_one or roster.should_begin_again(run, quorum, self._number)

        members = [name for name in cohort.ready if not run.presence[name].is_revoked]
        if members:
            yield from self._requests.collect(request, members, gives_up=is_broken)
        return request

    def _lost(self, cohort: Cohort, request: Request) -> set[str]:
        """Under a quorum, those who are out for the round, or each step would fail as this has."""
        waiting_for, deadline_s = (
            request.quorum.waiting_for,
            self._run.config.participation.deadline_s,
        )
        if not deadline_s:
            return set()
        self._withdrawals.update(cohort.ready.keys() - waiting_for - request.replies.keys())
        late = self._run.presence.not_awaited(waiting_for, self._number)
        for name in late & cohort.batch_sizes.keys():  # so that it is given less when it returns
            self._seconds_per_image[name].extend(
                [deadline_s / cohort.batch_sizes[name]] * _STEPS_TIMED
            )
        return late | {name for name, n in self._withdrawals.items() if n >= _MOST_WITHDRAWALS}

    def _sites(self, cohort: Cohort) -> dict[str, SiteSize]:
        sites = {}
        for name, ready in cohort.ready.items():
            timed = self._seconds_per_image[name]
            seconds = median(timed) if len(timed) == _STEPS_TIMED else None
            sites[name] = SiteSize(ready.usable or ready.examples, seconds, name not in self._local)
        return sites

    def _plan(self, cohort: Cohort) -> None:
        config, sites = self._run.config, self._sites(cohort)
        cohort.batch_sizes = batch_sizes(sites, self._steps, config)
        kept = weights_kept(sites, cohort.batch_sizes, self._steps, config)
        weights = {n: (r.examples, weight_of(r, config) * kept[n]) for n, r in cohort.ready.items()}
        cohort.shares = self._run.algorithm.aggregator.shares(weights)

    def _count(self, name: str, answer: StepAnswer, images: int) -> None:
        tally, standing = self._tallies[name], self._run.presence[name]
        tally.steps, tally.images = tally.steps + 1, tally.images + images
        tally.seconds += answer.train_seconds
        if len({*tally.loss_sums, *answer.losses}) <= MAX_LOSSES:
            tally.loss_sums.update(answer.losses)
        self._seconds_per_image[name].append(answer.train_seconds / images)
        standing.problem = ""
        standing.progress = pb.Progress(
            round=self._number,
            steps=self._step,
            planned_steps=self._steps,
            images_per_second=tally.images / (tally.seconds or 1),
            gpu_memory_bytes=answer.gpu_memory_bytes,
        )

    def _record(self) -> None:
        """A record's hash is that of the round's first weights, by which a site names its state."""
        run, records = self._run, []
        for name, tally in sorted(self._tallies.items()):
            ready = tally.ready
            if tally.steps or not weight_of(ready, run.config):
                record = UpdateRecord(
                    round=self._number,
                    client=name,
                    sha256=run.history.sha256(self._number - 1) or "",
                    examples=ready.examples,
                    steps=tally.steps,
                    planned_steps=self._steps,
                    train_seconds=tally.seconds,
                    losses={k: v / tally.steps for k, v in sorted(tally.loss_sums.items())},
                    norm=0,
                    confident=ready.confident if ready.HasField("confident") else 1,
                    weight=weight_of(ready, run.config),
                )
                records.append(record)
        run.history.replace_updates(self._number, records)
        self.updates.answered = {record.client for record in records}
        self.updates.waiting_for &= set(roster.names(run)) - self.updates.answered
        self.updates.closed = True
