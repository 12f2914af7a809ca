"""Who is connected, and what each has last said. None of it outlives the process."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from feddet.v1.federation_pb2 import Progress

ABSENT_AFTER_S = 30  # long enough for a restart, of either end


@dataclass
class Attendee:
    streams: int = 0
    last_seen: float = field(default_factory=time.monotonic)  # of its last call or progress
    task_given_at: float = 0.0
    has_connected: bool = False
    is_unresponsive: bool = False  # it missed a deadline, and has shown no activity since
    progress: Progress = field(default_factory=Progress)
    device: str = ""
    problem: str = ""
    failed_round: int | None = None
    said_goodbye: bool = False
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def note_activity(self) -> None:
        """An open stream proves nothing, since a thread keeps it open while the work is stuck."""
        self.last_seen, self.is_unresponsive = time.monotonic(), False


class Presence:
    def __init__(self) -> None:
        self._attendees: defaultdict[str, Attendee] = defaultdict(Attendee)

    def __getitem__(self, name: str) -> Attendee:
        return self._attendees[name]

    @contextmanager
    def attending(self, name: str) -> Iterator[Attendee]:
        attendee = self[name]
        attendee.streams += 1
        attendee.has_connected = True
        attendee.failed_round = None  # it is given the task again
        try:
            yield attendee
        finally:
            attendee.streams -= 1
            attendee.last_seen = time.monotonic()

    def wake(self, names: Iterable[str]) -> None:
        """Have these members' streams look again at what their task is."""
        for name in names:
            self[name].has_news.set()

    def note_failure(self, name: str, round_number: int, problem: str) -> None:
        self[name].failed_round, self[name].problem = round_number, problem

    def not_awaited(self, names: Collection[str], round_number: int | None = None) -> set[str]:
        """Those for whom a round with a deadline does not wait, though they still have its task."""
        return self.absent(names, round_number) | {n for n in names if self[n].is_unresponsive}

    def absent(self, names: Iterable[str], round_number: int | None = None) -> set[str]:
        """Those who have been gone a while, or have failed in `round_number`."""
        long_ago = time.monotonic() - ABSENT_AFTER_S
        return {
            name
            for name in names
            if (not self[name].streams and self[name].last_seen < long_ago)
            or (round_number is not None and self[name].failed_round == round_number)
        }
