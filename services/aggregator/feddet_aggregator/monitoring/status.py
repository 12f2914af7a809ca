"""Where the run stands."""

import math
from collections import Counter
from statistics import median

from feddet.runs.members import Member, Role
from feddet.v1 import admin_pb2 as pb
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.context import Run
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.lifecycle.presence import ABSENT_AFTER_S
from feddet_aggregator.lifecycle.training import State, Training

_ROUNDS_THAT_SET_THE_PACE = 5
_RECONNECTING_S = 3  # a partition is handed from one replica to another within this
_STUCK_AFTER_S = 300


def status(lifecycle: Lifecycle) -> pb.GetStatusResponse:
    run, training = lifecycle.run, lifecycle.training
    scored = run.history.last_scored()
    latest = run.history.scores(scored) if scored is not None else None
    # While the clients train, the evaluator holds nothing up.
    is_training = training.phase == pb.PHASE_TRAINING
    quorums = [r.quorum for r in lifecycle.requests if not (is_training and r.kind == "scores")]
    lacks_clients = training.state == State.ENROLLING or any(not q.waiting_for for q in quorums)
    if not quorums and training.state in (State.AWAITING_SCORES, State.FINISHING):
        lacks_clients = not roster.has_enough(run)  # to score
    roles = {Role.CLIENT, Role.EVALUATOR} if run.config.scoring.by != "sites" else {Role.CLIENT}
    members = [member for member in run.members.all() if member.role in roles]
    troubles = {m.name: trouble for m in members if (trouble := _trouble(m, lifecycle))}
    is_held_up = lacks_clients or any(
        each.is_hopeless(troubles.keys()) if each.deadline else each.waiting_for & troubles.keys()
        for each in quorums
    )
    blamed = Counter(record.client for record in training.left_out if record.verdict == "blamed")

    def status_of(member: Member) -> pb.MemberStatus:
        name = member.name
        standing, last = run.presence[name], training.counted.get(name)
        harm = "the gate rolled back its harmful update" * bool(last and last.verdict == "blamed")
        return pb.MemberStatus(
            name=name,
            role=member.role,
            connected=standing.streams > 0,
            revoked=member.revoked,
            examples=member.examples,
            last_round=last.round if last else 0,
            progress=standing.progress,
            problem=standing.problem or troubles.get(name) or harm,
            blamed_rounds=blamed[name],
            device=standing.device,
            epsilon=run.budgets[name].epsilon
            if run.budgets.are_kept and member.role == Role.CLIENT
            else None,
        )

    return pb.GetStatusResponse(
        run_id=run.manifest.id,
        phase=training.phase,
        rounds=run.config.rounds,
        committed_rounds=training.number - 1,
        scored_round=scored or 0,
        map50=latest.global_model.map50 if latest else None,
        scored_without=latest.absent if latest else [],
        waiting_for=sorted(name for each in quorums for name in each.waiting_for),
        lacks_clients=lacks_clients,
        members=map(status_of, members),
        seconds_left=None if is_held_up else _seconds_left(run, training),
        rolled_back_rounds=len({record.round for record in training.left_out}),
    )


def _trouble(member: Member, lifecycle: Lifecycle) -> str:
    """Why the member seems to be dead or stuck, if it does."""
    standing, now = lifecycle.run.presence[member.name], lifecycle.run.clock()
    last = lifecycle.training.counted.get(member.name)
    if member.revoked or standing.said_goodbye:
        return ""
    # One that has not connected to this aggregator may be starting, unless it has trained before.
    grace_s = _RECONNECTING_S if standing.has_connected else ABSENT_AFTER_S if last else math.inf
    if not standing.streams:
        advice = "start it again" + ", or revoke it" * (member.role == Role.CLIENT)
        return f"its connection is lost: {advice}" if now - standing.last_seen > grace_s else ""
    if standing.is_unresponsive:
        return "it missed a deadline, and is not waited for until it answers again"
    request = lifecycle.requests.awaiting(member.name)
    silent_s = now - max(standing.last_seen, request.opened_at) if request else 0
    # A site may not report, or wait its turn in a process, so only a usual round is a measure.
    number = lifecycle.training.number
    has_measure = member.role == Role.CLIENT and (number > 1 or standing.progress.round)
    usual_s = (
        lifecycle.run.history.cost(number - 1).seconds if silent_s > _STUCK_AFTER_S else math.inf
    )
    if has_measure and silent_s > 3 * usual_s:
        return "it is connected, but has long shown no progress: look at its log"
    return ""


def _seconds_left(run: Run, training: Training) -> float | None:
    elapsed, number = training.cost_so_far().seconds, training.number
    if recent := range(max(1, number - _ROUNDS_THAT_SET_THE_PACE), number):
        pace = median(run.history.cost(each).seconds for each in recent)
    else:
        updates = training.collector.updates
        reports = [run.presence[name].progress for name in updates.waiting_for]
        done = [min(1, p.steps / p.planned_steps) if p.planned_steps else 0 for p in reports]
        done += [1] * len(updates.answered)
        if not any(done):
            return None
        pace = elapsed * len(done) / sum(done)
    return max(0, pace * (run.config.rounds + 1 - number) - min(elapsed, pace))
