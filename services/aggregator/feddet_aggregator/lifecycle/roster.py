"""Which clients can train, and which are asked to."""

from collections.abc import Mapping

from feddet.federation.quorum import Quorum
from feddet.federation.selection import Candidate, select
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Member
from feddet_aggregator.lifecycle.context import Run


def names(run: Run) -> list[str]:
    return [member.name for member in run.members.roster()]


def able(run: Run, number: int) -> dict[str, Member]:
    """Those on the roster whose privacy budget, if they have one, stretches to that round."""
    return {m.name: m for m in run.members.roster() if run.budgets[m.name].covers(number)}


def has_enough(run: Run) -> bool:
    return len(run.members.roster()) >= _needed(run)


def is_out_of_budget(run: Run, number: int) -> bool:
    spent = {name for name, budget in run.budgets.items() if not budget.covers(number)}
    roster = set(names(run) if spent else ())
    return bool(roster & spent) and len(roster - spent) < _needed(run)


def should_begin_again(run: Run, quorum: Quorum, number: int) -> bool:
    """Whether a quorum that has no reserves should give way to one of other clients."""
    if quorum.is_hopeless():
        return True
    absent = run.presence.not_awaited(quorum.waiting_for, number)
    if not quorum.deadline or not quorum.is_hopeless(absent):
        return False
    others = able(run, number).keys()
    return len(others - run.presence.not_awaited(others, number)) >= _needed(run)


def selected(run: Run, number: int, counted: Mapping[str, UpdateRecord]) -> set[str]:
    rules, members, declared = run.config.participation, able(run, number), run.declared
    samples = rules.quorum and rules.selection != "all"
    candidates = []
    for name in members.keys() - (run.presence.absent(members, number) if samples else set()):
        last = counted.get(name)
        candidates.append(
            Candidate(
                name,
                members[name].examples,
                members[name].class_boxes or [0] * len(run.manifest.classes),
                rounds_since=number - (last.round if last else 0),
                loss=sum(last.losses.values()) if last and last.losses else None,
                seconds=last.train_seconds if last else None,
            )
        )
    fewest, most = declared.fewest_clients, declared.most_clients
    return select(candidates, rules, run.config.seed, number, fewest, most)


def _needed(run: Run) -> int:
    return max(run.config.participation.min_clients, run.declared.fewest_clients)
