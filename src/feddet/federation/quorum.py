"""When a round has waited long enough. The caller supplies the time."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field


@dataclass
class Quorum:
    """One answer from each of some members: their updates, or their scores.

    With no deadline it waits for all of them, however long. With one, it closes once enough have
    answered and either the deadline has passed or all the others are absent.
    """

    needed: int = 1
    deadline: float | None = None
    waiting_for: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    closed: bool = False

    def invite(self, names: Iterable[str]) -> set[str]:
        """Returns those who had not been invited yet."""
        new = set() if self.closed else set(names) - self.answered - self.waiting_for
        self.waiting_for |= new
        return new

    def expects(self, name: str) -> bool:
        return not self.closed and name in self.waiting_for

    def answer(self, name: str) -> None:
        if not self.expects(name):
            raise ValueError(f"no answer is expected of {name}")
        self.waiting_for.remove(name)
        self.answered.add(name)

    def withdraw(self, name: str) -> None:
        """Forget a revoked member, and any answer that it gave."""
        if not self.closed:
            self.waiting_for.discard(name)
            self.answered.discard(name)

    def close_if_ready(self, now: float, absent: Set[str]) -> bool:
        if self.has_enough() and self._is_done_waiting(now, absent):
            self.closed = True
        return self.closed

    def is_short(self, now: float, absent: Set[str]) -> bool:
        """Whether those invited have proved too few, so that everyone else should be asked."""
        return not self.has_enough() and self._is_done_waiting(now, absent)

    def is_hopeless(self, absent: Set[str] = frozenset()) -> bool:
        """Whether too few are left, of those invited, for it ever to close."""
        return len(self.answered) + len(self.waiting_for - absent) < self.needed

    def has_enough(self) -> bool:
        return len(self.answered) >= self.needed

    def _is_done_waiting(self, now: float, absent: Set[str]) -> bool:
        if self.deadline is None:
            return not self.waiting_for
        return now >= self.deadline or self.waiting_for <= absent
