"""Who is connected, and what each has last said. None of it outlives the process."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from feddet.v1.federation_pb2 import Progress

ABSENT_AFTER_S = 30  # long enough for a restart, of either end


@dataclass
class Standing:
    last_seen: float  # the time of its last call or progress, or of the end of its stream
    streams: int = 0
    has_connected: bool = False
    is_unresponsive: bool = False  # it missed a deadline, and has shown no activity since
    progress: Progress = field(default_factory=Progress)
    device: str = ""
    problem: str = ""
    failed_round: int | None = None
    said_goodbye: bool = False
    is_revoked: bool = False  # since this process started, which spares a step the database


class Presence:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._standings: defaultdict[str, Standing] = defaultdict(lambda: Standing(clock()))

    def __getitem__(self, name: str) -> Standing:
        return self._standings[name]

    def note_activity(self, name: str) -> None:
        """An open stream proves nothing, since a thread keeps it open while the work is stuck."""
        self[name].last_seen, self[name].is_unresponsive = self._clock(), False

    def not_awaited(self, names: Collection[str], round_number: int | None = None) -> set[str]:
        """Those for whom a round with a deadline does not wait, though they still have its task."""
        return self.absent(names, round_number) | {n for n in names if self[n].is_unresponsive}

    def absent(self, names: Iterable[str], round_number: int | None = None) -> set[str]:
        """Those who have been gone a while, or have failed in `round_number`."""
        long_ago = self._clock() - ABSENT_AFTER_S
        return {
            name
            for name in names
            if (not self[name].streams and self[name].last_seen < long_ago)
            or (round_number is not None and self[name].failed_round == round_number)
        }
