"""Shares partitions among the replicas that see one folder, none of which is told its index.

Each replica holds the lock of a numbered slot for as long as it lives, and works out its fair
number of partitions from its rank among the slots that are held. It then locks that many. The
system releases a dead replica's locks, and the others' fair numbers rise to match.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from feddet.files import try_lock
from feddet.wire.home import Home


class PartitionLocks:
    def __init__(self, folder: Path) -> None:
        self._slots = folder / ".replicas"
        self._slots.mkdir(exist_ok=True)
        self._locks: dict[Home, BinaryIO] = {}
        for number in itertools.count():
            if lock := try_lock(self._slots / str(number)):
                self.slot, self._slot_lock = number, lock
                break

    def fair_number(self, partitions: int) -> int:
        slots = [int(path.name) for path in self._slots.glob("[0-9]*")]
        live = sorted(slot for slot in slots if self._is_held(slot))
        each, left_over = divmod(partitions, len(live))
        return each + (live.index(self.slot) < left_over)

    def claim_any(self, homes: Iterable[Home]) -> Home | None:
        for home in homes:
            if home not in self._locks and (lock := try_lock(home.root / ".claim")):
                self._locks[home] = lock
                return home
        return None

    def release(self, home: Home) -> None:
        self._locks.pop(home).close()

    def _is_held(self, slot: int) -> bool:
        # A shared lock, so that two replicas that look at once do not take each other for a third.
        if probe := try_lock(self._slots / str(slot), shared=True):
            probe.close()
        return probe is None
