"""Who is asked to train in a round."""

from collections.abc import Mapping

from feddet.config.protection import MOST_IN_A_SECURE_SUM
from feddet.federation.selection import Candidate, select
from feddet.runs.history import UpdateRecord
from feddet_aggregator.canvass import able_clients
from feddet_aggregator.state import RunState


def selected(state: RunState, number: int, counted: Mapping[str, UpdateRecord]) -> set[str]:
    config, rules, able = state.config, state.config.participation, able_clients(state, number)
    samples = rules.quorum and rules.selection != "all"
    absent = state.presence.absent((member.name for member in able), number) if samples else set()
    candidates = []
    for member in able:
        if member.name not in absent:
            last = counted.get(member.name)
            candidates.append(
                Candidate(
                    member.name,
                    member.examples,
                    member.class_boxes or [0] * len(state.manifest.classes),
                    rounds_since=number - (last.round if last else 0),
                    loss=sum(last.losses.values()) if last and last.losses else None,
                    seconds=last.train_seconds if last else None,
                )
            )
    most = MOST_IN_A_SECURE_SUM if config.privacy.is_secure else None
    return select(candidates, rules, config.seed, number, config.fewest_updates, most)
