"""Runs a Gathering against the real clock and the members' streams."""

import time
from collections.abc import Callable, Iterable

from feddet.federation.gathering import Gathering
from feddet.runs.members import Member
from feddet_aggregator.state import RunState


def gathering_of_clients(state: RunState) -> Gathering:
    deadline_s = state.config.participation.deadline_s
    deadline = time.monotonic() + deadline_s if deadline_s else None
    return Gathering(state.config.fewest_updates, deadline)


async def canvass(
    state: RunState,
    gathering: Gathering,
    invited: Iterable[str],
    reserves: Callable[[], Iterable[str]],
    failures_in_round: int | None = None,
    gives_up: Callable[[], bool] = lambda: False,
) -> None:
    """Return once the gathering has closed. If the invited prove too few, ask the reserves."""

    def is_closed() -> bool:
        now = time.monotonic()
        may_skip = gathering.waiting_for if gathering.deadline else ()
        absent = state.presence.not_awaited(may_skip, failures_in_round)
        if gathering.is_short(now, absent):
            state.presence.wake(gathering.invite(reserves()))
        gathering.closed = gathering.close_if_ready(now, absent) or gives_up()
        return gathering.closed

    opened_at = time.monotonic()
    state.presence.wake(gathering.invite(invited))
    await state.until(is_closed)
    if gathering.deadline and opened_at < gathering.deadline <= time.monotonic():
        for name in gathering.waiting_for:
            state.presence[name].is_unresponsive = True
    state.presence.wake(gathering.waiting_for)  # their task is withdrawn


async def canvass_clients(
    state: RunState, gathering: Gathering, invited: Iterable[str], number: int
) -> None:
    """For round `number`, with all who can afford it in reserve."""

    def reserves() -> list[str]:
        return [member.name for member in able_clients(state, number)]

    await canvass(
        state, gathering, invited, reserves, number, lambda: is_out_of_budget(state, number)
    )


def able_clients(state: RunState, number: int) -> list[Member]:
    """Those on the roster whose privacy budget, if they have one, stretches to that round."""
    return [m for m in state.members.roster() if state.budgets[m.name].covers(number)]


def is_stranded(state: RunState, gathering: Gathering, number: int) -> bool:
    """Whether one that has no reserves should give way to another, of other clients."""
    if gathering.is_hopeless():
        return True
    absent = state.presence.not_awaited(gathering.waiting_for, number)
    if not gathering.deadline or not gathering.is_hopeless(absent):
        return False
    able = {member.name for member in able_clients(state, number)}
    return len(able - state.presence.not_awaited(able, number)) >= _needed(state)


def is_out_of_budget(state: RunState, number: int) -> bool:
    spent = {name for name, budget in state.budgets.items() if not budget.covers(number)}
    if not spent:
        return False
    roster = set(roster_names(state))
    return bool(roster & spent) and len(roster - spent) < _needed(state)


def roster_names(state: RunState) -> list[str]:
    return [member.name for member in state.members.roster()]


def has_enough_clients(state: RunState) -> bool:
    return len(state.members.roster()) >= _needed(state)


def _needed(state: RunState) -> int:
    return max(state.config.participation.min_clients, state.config.fewest_updates)
