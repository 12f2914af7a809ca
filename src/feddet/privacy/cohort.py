"""Secure aggregation of many sums, with keys that a cohort agrees once.

Each pair of neighbours shares a key, which expands to a new mask for every sum. One adds that mask
and the other subtracts it, so a sum opens only if every member's term is in it. There are no shares
to recover a missing member's masks: its sum stays shut, and the rest agree new keys. That is what
lets a sum take one round trip.
"""

from collections.abc import Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from feddet.privacy.randomness import Words, add_mask
from feddet.privacy.secure_sum import Breach, agreed

_NEIGHBOURS_EACH_WAY = 16


def neighbours(names: Sequence[str], place: int) -> set[str]:
    """On a ring (Bell et al., 2020), so that a client's work does not grow with the cohort.

    To open a term, the aggregator would need the keys of all these.
    """
    around = range(place - _NEIGHBOURS_EACH_WAY, place + _NEIGHBOURS_EACH_WAY + 1)
    return {names[index % len(names)] for index in around} - {names[place]}


class CohortMember:
    """A client's keys for one cohort. They are never stored, so a restart needs a new cohort."""

    def __init__(self, name: str) -> None:
        self._name, self._key = name, X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw()
        self._shared: dict[bytes, bytes] = {}  # by the neighbour's public key
        self._last_step = -1

    def mask(self, row: Words, step: int, public_keys: Mapping[str, bytes]) -> None:
        if step <= self._last_step:  # two terms under one mask would give their difference away
            raise Breach("it has masked a term of that step already")
        if len({self.public_key, *public_keys.values()}) <= len(public_keys):
            raise Breach("a key stands twice")
        self._last_step = step
        for name, theirs in public_keys.items():
            if theirs not in self._shared:
                self._shared[theirs] = agreed(self._key, theirs, b"step masks")
            add_mask(row, self._shared[theirs], 1 if self._name > name else -1, nonce=step)
