"""Where the run stands."""

from statistics import median

from feddet.runs.members import Member, Role
from feddet.v1 import admin_pb2 as pb
from feddet_aggregator.rounds import Rounds
from feddet_aggregator.scores import Scores
from feddet_aggregator.state import RunState

_ROUNDS_THAT_SET_THE_PACE = 5


def status(state: RunState, rounds: Rounds, scores: Scores) -> pb.GetStatusResponse:
    scored = state.history.last_scored()
    latest = state.history.scores(scored) if scored is not None else None
    awaited = rounds.waiting_for()
    is_gating = rounds.phase == pb.PHASE_FOLDING and state.config.defence.gate
    if (rounds.phase == pb.PHASE_SCORING or is_gating) and not scores.gathering.closed:
        awaited = scores.gathering.waiting_for
    return pb.GetStatusResponse(
        run_id=state.manifest.id,
        phase=rounds.phase,
        rounds=state.config.rounds,
        committed_rounds=rounds.number - 1,
        scored_round=scored or 0,
        map50=latest.global_model.map50 if latest else None,
        waiting_for=sorted(awaited),
        members=[
            pb.MemberStatus(
                name=member.name,
                role=member.role,
                connected=state.presence[member.name].streams > 0,
                revoked=member.revoked,
                examples=member.examples,
                last_round=last.round if (last := rounds.counted.get(member.name)) else 0,
                progress=state.presence[member.name].progress,
                problem=state.presence[member.name].problem or _standing(member.name, rounds),
                blamed_rounds=rounds.trials.blamed[member.name],
                epsilon=_epsilon(member, state),
            )
            for member in state.members.all()
            if member.role != Role.ADMIN
        ],
        seconds_left=_seconds_left(state, rounds),
        rolled_back_rounds=len(rounds.trials.rolled_back),
    )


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
