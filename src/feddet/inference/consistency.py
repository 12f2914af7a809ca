"""How steady tracked boxes are over time."""

from collections import deque

import numpy as np

from feddet.inference.identity import IdentityCounter, Tracks
from feddet.inference.results import Consistency

_FORGET_AFTER_FRAMES = 1000  # long after the tracker has, and so that a stream needs no more memory


class ConsistencyMeter:
    """Flicker is the share of frames, between a track's first and last, that it is missing from.

    Jitter is the mean second difference of a box's edges over three frames in a row, as a share of
    the box's size. Steady motion has none.
    """

    def __init__(self, identity: IdentityCounter | None = None) -> None:
        self._identity = identity
        self._frames = self._tracks = self._present = self._missing = self._triples = 0
        self._jitter_sum = 0.0
        self._last_seen: dict[int, int] = {}
        self._recent: deque[tuple[int, Tracks]] = deque(maxlen=3)

    def add(self, frame_index: int, tracks: Tracks) -> None:
        self._frames += 1
        self._present += len(tracks)
        for track in tracks:
            self._tracks += track not in self._last_seen
            self._missing += self._frames - 1 - self._last_seen.get(track, self._frames - 1)
            self._last_seen[track] = self._frames
        oldest = self._frames - _FORGET_AFTER_FRAMES
        self._last_seen = {track: at for track, at in self._last_seen.items() if at > oldest}
        self._recent.append((frame_index, tracks))
        if len(self._recent) == 3:
            self._add_jitter()
        if self._identity:
            self._identity.add(frame_index, tracks)

    def _add_jitter(self) -> None:
        (start, before), (middle, during), (end, after) = self._recent
        share = (middle - start) / (end - start)  # a half, unless frames were dropped
        for track in before.keys() & during.keys() & after.keys():
            box = during[track]
            steady = before[track] + share * (after[track] - before[track])
            size = np.tile(box[2:] - box[:2], 2).clip(min=1)
            self._jitter_sum += float(np.mean(2 * np.abs(box - steady) / size))
            self._triples += 1

    def result(self) -> Consistency:
        return Consistency(
            tracks=self._tracks,
            flicker=self._missing / (self._missing + self._present) if self._present else None,
            jitter=self._jitter_sum / self._triples if self._triples else None,
            identity=self._identity.result if self._identity else None,
        )
