"""Rounds of many steps, under any order of joins, drops, revocations, deadlines and restarts."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

from feddet import seeds
from feddet.federation.census import Census
from feddet.privacy.cohort import CohortMember
from feddet.privacy.secure_sum import Breach
from feddet.tensors.files import to_bytes
from feddet.v1.steps_pb2 import Ready, StepAnswer
from feddet_aggregator.monitoring.status import status
from tests.lifecycle import test_any_order as one_update
from tests.lifecycle.test_any_order import QUORUM, ROUNDS, SECURE, members

STEPS = 3
SYNC = {"strategy.name": "sync", "train.steps": STEPS}
SETTINGS = [
    {},
    SECURE,
    QUORUM,
    QUORUM | {"scoring.by": "sites", "participation.selection": "random"},
    QUORUM | {"defence.gate": True},
]


class StepsInAnyOrder(one_update.AnyOrder):
    @initialize(chosen=st.sampled_from(SETTINGS))
    def set_up(self, chosen):
        self.keys, self.sent, self.opened, self.drawn_by = {}, {}, {}, {}
        super().set_up(SYNC | chosen)

    @rule()
    def restart(self):
        super().restart()
        algorithm = self.run.algorithm.steps
        take_step = algorithm.server_step

        def checked(total, terms, bits, state, now):
            self.check_sum(total, now)
            return take_step(total, terms, bits, state, now)

        algorithm.server_step = checked

    @rule(name=members)
    def lose_keys(self, name):
        self.keys.pop(name, None)

    def perform(self, member, task):
        name, lifecycle = member.name, self.lifecycle
        if task.HasField("cohort"):
            attempt, keys = self.keys.get(name, (b"", None))
            keys = keys if attempt == task.cohort.attempt else CohortMember(name)
            self.keys[name] = task.cohort.attempt, keys
            ready = Ready(public_key=keys.public_key, examples=member.examples)
            lifecycle.reply(name, "ready", task.cohort.attempt, ready)
        elif task.HasField("step"):
            tag = task.step.attempt, task.step.step
            try:
                answer = self.answer_to(name, task.step)
            except Breach as breach:
                lifecycle.leave_cohort(name, tag, str(breach))
            else:
                lifecycle.reply(name, "step", tag, answer)
        else:
            super().perform(member, task)

    def answer_to(self, name, task):
        attempt, keys = self.keys.get(name, (b"", None))
        if attempt != task.attempt:
            raise Breach("it has no keys")
        assert task.is_masked or name != "guest"
        if task.steps:
            rng = seeds.generator(0, name, task.round, task.step, task.draw)
            term = rng.integers(0, 1000, self.run.algorithm.steps.words(task.bits), np.uint32)
        else:
            term = Census.of(np.array([0.1]), np.array([0.5])).row
        plain = term.copy()
        keys.mask(term, task.step, task.neighbours)
        self.sent.setdefault((task.attempt, task.round, task.step), {})[name] = task, plain
        return StepAnswer(payload=to_bytes({"term": term}))

    def check_sum(self, total, now):
        """It is that of a whole cohort, and no other cohort has summed the same batches."""
        step = round(now.within * STEPS - 0.5)
        terms = self.matching(total, now.number, step)
        tasks = [task for task, _ in terms.values()]
        assert len(tasks) >= 3
        assert sum(task.share for task in tasks) == pytest.approx(1)
        assert sum(task.images for task in tasks) - max(task.images for task in tasks) >= 32
        assert self.drawn_by.setdefault((now.number, step, tasks[0].draw), {*terms}) == {*terms}
        self.opened[now.number] = [*self.opened.get(now.number, [])[:step], step]

    def matching(self, total, number, step):
        for (_, *when), terms in self.sent.items():
            rows = [row for task, row in terms.values() if task.steps]
            if when == [number, step] and np.array_equal(np.sum(rows, 0, np.uint32), total):
                return terms
        raise AssertionError("the sum is not that of one cohort's terms")

    @invariant()
    def all_is_sound(self):
        lifecycle, history = self.lifecycle, self.run.history
        assert lifecycle.failure is None
        awaited = [name for request in lifecycle.requests for name in request.quorum.waiting_for]
        assert len(awaited) == len(set(awaited))
        assert self.revoked.isdisjoint(awaited)
        assert not status(lifecycle).lacks_clients
        for number in range(1, history.committed() + 1):
            assert self.opened[number] == list(range(STEPS))
            assert len(history.updates(number)) >= 3
        if lifecycle.is_finished:
            assert all(map(history.scores, range(1, ROUNDS + 1)))


@pytest.mark.parametrize("runs", [25, pytest.param(100, marks=pytest.mark.slow)])
def test_no_order_of_events_opens_a_wrong_sum_or_stalls_the_run(runs):
    lengths = settings(max_examples=runs, stateful_step_count=80, suppress_health_check=HealthCheck)
    run_state_machine_as_test(StepsInAnyOrder, settings=lengths)


def started(chosen):
    machine = StepsInAnyOrder()
    machine.set_up(chosen | {"train.augment": {"crop": 0, "mosaic": 0}})
    return machine


def ends_without_help_from(machine, name, misbehave):
    with machine.stack:
        for _ in range(150):
            for other in machine.connected.keys() - {name}:
                machine.answer(other)
            misbehave(machine.lifecycle.task_for(machine.connected[name]))
            machine.a_job_ends(0)
            machine.time_passes(1)
        return machine.run.history.committed() == ROUNDS


@pytest.mark.parametrize("name", ["client-1", "client-2"])
def test_a_spare_takes_the_place_of_a_member_that_hangs_in_a_step(name):
    machine = started(QUORUM | {"participation.selection": "random"})
    is_quiet = lambda task: task.HasField("step") or machine.answer(name)  # noqa: E731
    assert ends_without_help_from(machine, name, is_quiet)


def test_a_quorum_goes_on_without_a_member_that_keeps_withdrawing():
    machine = started(QUORUM)

    def withdraw(task):
        machine.answer("client-1")
        machine.lose_keys("client-1")

    assert ends_without_help_from(machine, "client-1", withdraw)


def test_a_name_whose_invitation_was_taken_back_can_join_later():
    machine = started({})
    machine.run.members.invite("guest", b"secret", 1e12)
    assert machine.lifecycle.revoke("guest")
    machine.connect("guest")
    machine.teardown()
