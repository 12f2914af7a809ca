"""Any order of invitations, answers, revocations, absences and ticks of the clock."""

import copy
import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from feddet.federation.quorum import Quorum

NAMES = list("abcd")
names = st.sampled_from(NAMES)
DEADLINE = 3


class AnyOrder(RuleBasedStateMachine):
    """The oracle keeps one word for each member, and closes by the rule in docs/faults.md."""

    @initialize(quorum=st.none() | st.integers(1, len(NAMES)), first=st.sets(names))
    def open(self, quorum, first):
        self.subject = Quorum(quorum or 1, DEADLINE if quorum else None)
        self.quorum, self.now, self.absent = quorum, 0, set()
        self.standing, self.is_closed = dict.fromkeys(NAMES, "outside"), False
        self.invite(first)

    def those(self, word):
        return {name for name, standing in self.standing.items() if standing == word}

    @rule(some=st.sets(names))
    def invite(self, some):
        new = set() if self.is_closed else some & self.those("outside")
        assert self.subject.invite(some) == new
        self.standing |= dict.fromkeys(new, "asked")

    @rule(name=names)
    def answer(self, name):
        if self.standing[name] == "asked" and not self.is_closed:
            self.subject.answer(name)
            self.standing[name] = "counted"
        else:  # uninvited, repeated or late
            with pytest.raises(ValueError, match="no answer is expected"):
                self.subject.answer(name)

    @rule(name=names)
    def revoke(self, name):
        self.subject.withdraw(name)
        if not self.is_closed:
            self.standing[name] = "outside"

    @rule(name=names)
    def leave_or_return(self, name):
        self.absent ^= {name}

    @rule()
    def tick(self):
        self.now += 1

    @rule()
    def look(self):
        counted, asked = self.those("counted"), self.those("asked")
        if self.quorum is None:
            is_enough, is_worth_waiting = bool(counted), bool(asked)
        else:
            is_enough = len(counted) >= self.quorum
            is_worth_waiting = self.now < DEADLINE and bool(asked - self.absent)
        self.is_closed |= is_enough and not is_worth_waiting
        assert self.subject.is_short(self.now, self.absent) == (
            not is_enough and not is_worth_waiting
        )
        assert self.subject.close_if_ready(self.now, self.absent) == self.is_closed

    @invariant()
    def each_counts_once_and_only_while_it_is_open(self):
        assert self.subject.answered == self.those("counted")
        expected = set() if self.is_closed else self.those("asked")
        assert set(filter(self.subject.expects, NAMES)) == expected

    @invariant()
    def it_never_closes_short(self):
        assert not self.subject.closed or len(self.subject.answered) >= (self.quorum or 1)

    @invariant()
    def it_can_always_still_close(self):
        future = copy.deepcopy(self.subject)
        if future.is_short(math.inf, set()) or len(future.waiting_for) < (self.quorum or 1):
            future.invite(NAMES)
        for name in list(filter(future.expects, NAMES)):
            future.answer(name)
        assert future.close_if_ready(self.now, set())


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=100, stateful_step_count=40)
