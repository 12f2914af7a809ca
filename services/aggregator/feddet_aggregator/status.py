"""Where the run stands."""

import math
import time
from statistics import median

from feddet.runs.members import Member, Role
from feddet.v1 import admin_pb2 as pb
from feddet_aggregator.canvass import has_enough_clients
from feddet_aggregator.presence import ABSENT_AFTER_S
from feddet_aggregator.rounds import Rounds
from feddet_aggregator.scores import Scores
from feddet_aggregator.state import RunState

_ROUNDS_THAT_SET_THE_PACE = 5
_RECONNECTING_S = 3  # a partition is handed from one replica to another within this
_STUCK_AFTER_S = 300


def status(state: RunState, rounds: Rounds, scores: Scores) -> pb.GetStatusResponse:
    scored = state.history.last_scored()
    latest = state.history.scores(scored) if scored is not None else None
    gatherings = rounds.open_gatherings()
    is_gating = rounds.phase == pb.PHASE_FOLDING and state.config.defence.gate
    if (rounds.phase == pb.PHASE_SCORING or is_gating) and not scores.gathering.closed:
        gatherings = [scores.gathering]
    awaited = {name for each in gatherings for name in each.waiting_for}
    lacks_clients = rounds.phase != pb.PHASE_FINISHED and (
        (not gatherings and rounds.phase != pb.PHASE_FOLDING and not has_enough_clients(state))
        or any(not each.waiting_for and not each.has_enough() for each in gatherings)
    )
    roles = {Role.CLIENT, Role.EVALUATOR} if state.config.scoring.by != "sites" else {Role.CLIENT}
    members = [member for member in state.members.all() if member.role in roles]
    troubles = {m.name: t for m in members if (t := _trouble(m, state, rounds, m.name in awaited))}
    is_held_up = lacks_clients or any(
        each.is_hopeless(troubles.keys()) if each.deadline else each.waiting_for & troubles.keys()
        for each in gatherings
    )
    return pb.GetStatusResponse(
        run_id=state.manifest.id,
        phase=rounds.phase,
        rounds=state.config.rounds,
        committed_rounds=rounds.number - 1,
        scored_round=scored or 0,
        map50=latest.global_model.map50 if latest else None,
        scored_without=latest.absent if latest else [],
        waiting_for=sorted(awaited),
        lacks_clients=lacks_clients,
        members=[
            pb.MemberStatus(
                name=member.name,
                role=member.role,
                connected=state.presence[member.name].streams > 0,
                revoked=member.revoked,
                examples=member.examples,
                last_round=last.round if (last := rounds.counted.get(member.name)) else 0,
                progress=state.presence[member.name].progress,
                problem=state.presence[member.name].problem
                or troubles.get(member.name)
                or _standing(member.name, rounds),
                blamed_rounds=rounds.trials.blamed[member.name],
                device=state.presence[member.name].device,
                epsilon=_epsilon(member, state),
            )
            for member in members
        ],
        seconds_left=None if is_held_up else _seconds_left(state, rounds),
        rolled_back_rounds=len(rounds.trials.rolled_back),
    )


def _trouble(member: Member, state: RunState, rounds: Rounds, is_awaited: bool) -> str:
    """Why the member seems to be dead or stuck, if it does."""
    attendee, last = state.presence[member.name], rounds.counted.get(member.name)
    if member.revoked or attendee.said_goodbye:
        return ""
    silent_s = time.monotonic() - attendee.last_seen
    # One that has not connected to this aggregator may be starting, unless it has trained before.
    grace_s = _RECONNECTING_S if attendee.has_connected else ABSENT_AFTER_S if last else math.inf
    if not attendee.streams:
        advice = "start it again" + ", or revoke it" * (member.role == Role.CLIENT)
        return f"its connection is lost: {advice}" if silent_s > grace_s else ""
    if attendee.is_unresponsive:
        return "it missed a deadline, and is not waited for until it answers again"
    silent_s = min(silent_s, time.monotonic() - attendee.task_given_at)
    if is_awaited and silent_s > max(_STUCK_AFTER_S, 3 * last.train_seconds if last else 0):
        return "it is connected, but has long shown no progress: look at its log"
    return ""


def _epsilon(member: Member, state: RunState) -> float | None:
    has_budget = state.config.privacy.is_differential and member.role == Role.CLIENT
    return state.budgets[member.name].epsilon if has_budget else None


def _standing(name: str, rounds: Rounds) -> str:
    last = rounds.counted.get(name)
    return "the gate rolled back its harmful update" if last and last.verdict == "blamed" else ""


def _seconds_left(state: RunState, rounds: Rounds) -> float | None:
    elapsed = rounds.cost_so_far().seconds
    if recent := range(max(1, rounds.number - _ROUNDS_THAT_SET_THE_PACE), rounds.number):
        pace = median(state.history.cost(number).seconds for number in recent)
    else:
        reports = [state.presence[name].progress for name in rounds.gathering.waiting_for]
        done = [min(1, p.steps / p.planned_steps) if p.planned_steps else 0 for p in reports]
        done += [1] * len(rounds.gathering.answered)
        if not any(done):
            return None
        pace = elapsed * len(done) / sum(done)
    return max(0, pace * (state.config.rounds + 1 - rounds.number) - min(elapsed, pace))
