"""The aggregator's lifecycle under any order of events, with no socket and a clock that is turned.

The oracle keeps only what each client was told had been acknowledged. It works each round's
weights out from that alone.
"""

import hashlib
import shutil
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from feddet import files
from feddet.federation.stage import ClientRound
from feddet.privacy.secure_sum import Breach
from feddet.runs import database
from feddet.runs.budgets import Budget
from feddet.runs.members import Member, Role
from feddet.scoring.score import ClassScore, RoundScores, Score
from feddet.tensors.files import TensorFile, to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle.context import Run
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.lifecycle.update_headers import record_of
from feddet_aggregator.monitoring.status import status
from feddet_aggregator.refusals import Refusal
from feddet_aggregator.store import disk
from feddet_client.tasks.masking import Masking
from tests.faults.test_best_round import counts
from tests.support.scripted import CLASSES, make_run, partition, schema_of_size, update_of

ROUNDS, DEADLINE_S = 3, 10
EXAMPLES = {"client-1": 16, "client-2": 32, "client-3": 48, "client-4": 64, "guest": 80}
MEMBERS = [*EXAMPLES, Role.EVALUATOR]
QUORUM = {"participation.quorum": 3, "participation.deadline_s": DEADLINE_S}
SECURE = {"privacy.secure_aggregation": True}
SETTINGS = [
    {},
    QUORUM,
    QUORUM | {"scoring.by": "sites"},
    QUORUM | {"strategy.name": "scaffold", "participation.selection": "random"},
    QUORUM | {"defence.gate": True},
    SECURE,
    QUORUM | SECURE,
]
CLASS_SCORE = ClassScore(ap50=0.5, ap50_95=0.5, precision=0, recall=0, f1=0, boxes=1)
SCORE = Score(map50=0.5, map50_95=0.5, confidence=0.25, classes=dict.fromkeys(CLASSES, CLASS_SCORE))

members = st.sampled_from(MEMBERS)


class AnyOrder(RuleBasedStateMachine):
    @initialize(chosen=st.sampled_from(SETTINGS))
    def set_up(self, chosen):
        self.stack, self.folder = ExitStack(), Path(tempfile.mkdtemp())
        self.stack.callback(shutil.rmtree, self.folder)
        self.stack.enter_context(pytest.MonkeyPatch.context()).setattr(
            files, "sync", lambda _: None
        )
        clients = [partition(number) for number in (1, 2, 3, 4)]
        own = {"rounds": ROUNDS, "keep_checkpoints": ROUNDS + 1} | chosen
        self.directory = make_run(self.folder / "run", clients, own, schema_of_size())
        self.connection = self.stack.enter_context(database.connect(self.directory))
        self.connection.execute("PRAGMA synchronous = OFF")
        self.now, self.revoked, self.checked = 0.0, set(), 0
        self.acknowledged = {number: set() for number in range(1, ROUNDS + 1)}
        self.restart()
        for name in MEMBERS:
            if name != "guest":
                self.connect(name)

    def teardown(self):
        """Whatever has happened, the run ends once its members behave."""
        if not hasattr(self, "stack"):
            return
        with self.stack:
            for _ in range(200):
                if self.lifecycle.is_finished:
                    return
                self.everyone_answers()
                self.all_is_sound()
            raise AssertionError(f"the run is stuck in {self.lifecycle.training.state}")

    @rule()
    def restart(self):
        self.jobs, self.connected, self.tasks = [], {}, {}
        self.run = Run(self.directory, self.connection, lambda: self.now, self.submit)
        disk.sweep_scratch(self.run)
        self.lifecycle = Lifecycle(self.run)
        self.lifecycle.advance()

    def submit(self, job):
        self.jobs.append((job, future := Future()))
        return future

    @rule(which=st.integers(0, 2))
    def a_job_ends(self, which):
        if self.jobs:
            job, future = self.jobs.pop(which % len(self.jobs))
            future.set_result(job())
            self.lifecycle.advance()

    @rule(seconds=st.sampled_from([1, DEADLINE_S, 31]))
    def time_passes(self, seconds):
        self.now += seconds
        self.lifecycle.advance()

    @rule(name=members)
    def connect(self, name):
        if name == "guest" and not self.run.members.named(name):
            self.run.members.add([Member(name, Role.CLIENT, local=False)])
        if name not in self.connected and name not in self.revoked:
            self.run.presence.note_activity(name)
            hello = pb.Hello(examples=EXAMPLES.get(name, 0))
            self.connected[name] = self.lifecycle.connect(self.run.members.named(name), hello)

    @rule(name=members)
    def drop(self, name):
        if self.connected.pop(name, None):
            self.lifecycle.disconnect(name)

    @rule(name=st.sampled_from(["client-1", "guest"]))  # so that three are always left
    def revoke(self, name):
        if not self.run.members.named(name):
            return
        for request in self.lifecycle.requests:
            if request.kind == "update":
                self.acknowledged[request.round].discard(name)
        self.revoked.add(name)
        self.lifecycle.revoke(name)
        self.drop(name)

    @rule(name=members)
    def take_task(self, name):
        """It may answer much later, when the task has lapsed."""
        if name in self.connected:
            self.tasks[name] = self.lifecycle.task_for(self.connected[name])

    @rule(name=members)
    def answer(self, name):
        if name not in self.connected:
            return
        current = self.lifecycle.task_for(self.connected[name])
        task = self.tasks.pop(name, current)
        self.run.presence.note_activity(name)
        try:
            self.perform(self.connected[name], task)
        except Refusal:
            assert task != current
        except Breach as breach:
            with suppress(Refusal):
                attempt = task.secure.attempt or task.train.secure.attempt
                self.lifecycle.leave_sum(name, attempt, str(breach))

    @rule()
    def everyone_answers(self):
        for name in MEMBERS:
            if self.run.members.named(name):
                self.connect(name)
            self.answer(name)
        while self.jobs:
            self.a_job_ends(0)

    def perform(self, member, task):
        name, lifecycle = member.name, self.lifecycle
        (folder := self.folder / name).mkdir(exist_ok=True)
        if task.HasField("train"):
            self.push(member, task.train, folder)
        elif task.HasField("secure"):
            answer = Masking(name, folder, task.secure).answer()
            lifecycle.reply(name, answer.WhichOneof("kind"), task.secure.attempt, answer)
        elif task.HasField("score") and name == Role.EVALUATOR:
            tag = task.score.round, task.score.trial
            lifecycle.reply(name, "scores", tag, (RoundScores(global_model=SCORE), b""))
        elif task.HasField("score"):
            lifecycle.reply(name, "counts", task.score.round, (counts(0, 5), {}))

    def push(self, member, task, folder):
        self.lifecycle.require_update(member.name, task.round, task.secure.attempt)
        payload = update_of(self.run, member.name, task.round)
        if task.HasField("secure"):
            weights = dict(TensorFile(self.directory.checkpoint(task.round - 1)))
            now = ClientRound(weights, task.secure, Masking(member.name, folder, task.secure).mask)
            payload, _ = self.run.algorithm.encoder.encode(payload, {}, now)
        content = to_bytes(payload)
        self.directory.update(task.round, member.name).write_bytes(content)
        header = pb.UpdateHeader(
            round=task.round,
            sha256=hashlib.sha256(content).hexdigest(),
            examples=member.examples,
            steps=task.planned_steps,
        )
        self.acknowledged[task.round].add(member.name)
        self.lifecycle.accept_update(member, record_of(member, header, 0, self.run.config))

    @invariant()
    def all_is_sound(self):
        lifecycle, history = self.lifecycle, self.run.history
        assert lifecycle.failure is None
        awaited = [name for request in lifecycle.requests for name in request.quorum.waiting_for]
        assert len(awaited) == len(set(awaited))
        assert self.revoked.isdisjoint(awaited)
        assert not status(lifecycle).lacks_clients  # three are always on the roster
        for request in lifecycle.requests:
            quorum = request.quorum
            if quorum.deadline and self.now >= quorum.deadline:
                assert not quorum.has_enough()
            if request.kind == "keys":  # a new attempt, in which earlier uploads are of no use
                self.acknowledged[request.round].clear()
        assert self.checked <= history.committed() <= ROUNDS
        for number in range(self.checked + 1, history.committed() + 1):
            self.check_round(number)
        self.checked = history.committed()
        if lifecycle.is_finished:
            assert all(map(history.scores, range(1, ROUNDS + 1)))

    def check_round(self, number):
        counted, acknowledged = self.run.history.updates(number).keys(), self.acknowledged[number]
        assert acknowledged - self.revoked <= counted <= acknowledged
        assert len(counted) >= 3
        before, after = (
            dict(TensorFile(self.directory.checkpoint(n))) for n in (number - 1, number)
        )
        deltas = [update_of(self.run, c, number) for c in counted]
        for name, weights in after.items():
            mean = np.average([delta[name] for delta in deltas], 0, [EXAMPLES[c] for c in counted])
            np.testing.assert_allclose(weights, before[name] + mean, atol=1e-5)


@pytest.mark.parametrize("runs", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_no_order_of_events_loses_an_update_or_stalls_the_run(runs):
    lengths = settings(max_examples=runs, stateful_step_count=60, suppress_health_check=HealthCheck)
    run_state_machine_as_test(AnyOrder, settings=lengths)


def test_a_sum_that_begins_again_does_not_invite_a_client_whose_budget_it_used_up():
    private = {"epsilon": 8, "delta": 1e-5, "noise_multiplier": 1, "unit": "client"}
    run, clients = AnyOrder(), list(EXAMPLES)[:4]
    run.set_up({f"privacy.{key}": value for key, value in private.items()})
    with run.stack:
        for name in clients * 2:  # keys, and then shares
            run.answer(name)
        run.lifecycle.report_budget("client-1", Budget(3, 7.9, used_up=True, round=1))
        attempt = run.lifecycle.task_for(run.connected["client-4"]).train.secure.attempt
        run.lifecycle.leave_sum("client-4", attempt, "it has lost its secret")
        (request,) = run.lifecycle.requests
        assert (request.kind, request.quorum.waiting_for) == ("keys", set(clients[1:]))


@pytest.mark.parametrize(("rounds_done", "is_named"), [(0, False), (1, True)])
def test_a_silent_client_is_called_stuck_only_beside_a_usual_round(rounds_done, is_named):
    run = AnyOrder()
    run.set_up({})
    with run.stack:
        for _ in range(rounds_done):
            run.everyone_answers()
        run.time_passes(1000)
        problems = {member.name: member.problem for member in status(run.lifecycle).members}
        assert ("no progress" in problems["client-1"]) == is_named
        assert not problems[Role.EVALUATOR]
