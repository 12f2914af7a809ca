from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feddet.config.model import ParticipationConfig
from feddet.federation.selection import Candidate, select

candidates = st.builds(
    Candidate,
    name=st.text("abc", min_size=1, max_size=3),
    examples=st.integers(1, 10**7),
    class_boxes=st.lists(st.integers(0, 2), min_size=3, max_size=3),
    rounds_since=st.integers(1, 1000),
    loss=st.none() | st.floats(allow_nan=False),
    seconds=st.none() | st.floats(0, 1e300),
)


@pytest.mark.filterwarnings("error")
@given(
    st.lists(candidates, max_size=8, unique_by=lambda candidate: candidate.name),
    st.sampled_from(["all", "random", "loss", "coverage"]),
    st.floats(0.01, 1),
    st.none() | st.integers(1, 9),
)
def test_every_rule_picks_its_share_in_any_order(pool, rule, fraction, quorum):
    config = ParticipationConfig(
        selection=rule, fraction=fraction, quorum=quorum, deadline_s=quorum and 1
    )
    picked = select(pool, config, 0, 1, quorum or 1)
    share = len(pool) if rule == "all" else round(fraction * len(pool))
    assert len(picked) == min(len(pool), max(share, quorum or 1))
    assert picked <= {candidate.name for candidate in pool}
    assert picked == select(reversed(pool), config, 0, 1, quorum or 1)


def fleet(count):
    return [Candidate(str(n), 100, [1, 0], rounds_since=1, seconds=1) for n in range(count)]


def play(pool, rule, fraction, rounds, seed=0):
    config, history = ParticipationConfig(selection=rule, fraction=fraction), []
    for number in range(1, rounds + 1):
        history.append(picked := select(pool, config, seed, number))
        pool = [
            replace(c, rounds_since=1 if c.name in picked else c.rounds_since + 1) for c in pool
        ]
    return history


def turns(history):
    return Counter(name for picked in history for name in picked)


def test_a_random_share_is_even_and_follows_the_seed():
    history = play(fleet(8), "random", 0.25, 800)
    assert turns(history) == pytest.approx(dict.fromkeys("01234567", 200), rel=0.25)
    assert history[:9] != play(fleet(8), "random", 0.25, 9, seed=1)


def test_power_of_choice_takes_the_higher_loss_of_two_drawn():
    pool = [replace(candidate, loss=float(candidate.name)) for candidate in fleet(4)]
    # Of the six pairs, the client with the n-th lowest loss wins n.
    expected = {str(n): 1200 * n / 6 for n in (1, 2, 3)}
    assert turns(play(pool, "loss", 0.25, 1200)) == pytest.approx(expected, rel=0.2)


def test_power_of_choice_tries_a_client_with_no_loss_yet():
    known, new = fleet(2)
    assert play([replace(known, loss=1e9), new], "loss", 0.5, 1) == [{new.name}]


def test_coverage_sees_a_rare_class_in_every_round():
    rare = Candidate("rare", 100, [0, 1], rounds_since=1, seconds=1)
    history = play([*fleet(9), rare], "coverage", 0.2, 45)
    assert turns(history) == {"rare": 45} | dict.fromkeys("012345678", 5)


def test_coverage_asks_a_slow_site_seldom_but_does_not_starve_it():
    slow = Candidate("slow", 100, [1, 0], rounds_since=1, seconds=10)
    taken = turns(play([*fleet(5), slow], "coverage", 0.34, 300))
    assert 0 < taken.pop("slow") < min(taken.values()) / 5
