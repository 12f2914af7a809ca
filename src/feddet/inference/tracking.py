"""Follows objects from frame to frame with ByteTrack (Zhang et al., 2022).

This is Ultralytics' implementation: `trackers` would install a second OpenCV, which needs libGL.
"""

from types import SimpleNamespace

import numpy as np

from feddet.boxes import Detections
from feddet.detectors.ultralytics.library import contained

with contained():
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.byte_tracker import BYTETracker

_WEAK_SHARE = 0.4
_MEMORY_FRAMES = 30


class Tracker:
    def __init__(self, confidence: float) -> None:
        # Detections down to this confidence can continue a track, but not start one.
        self.min_confidence = _WEAK_SHARE * confidence
        settings = SimpleNamespace(
            track_high_thresh=confidence,
            new_track_thresh=confidence,
            track_low_thresh=self.min_confidence,
            track_buffer=_MEMORY_FRAMES,
            match_thresh=0.8,
            fuse_score=False,  # with it, a model that is never very confident gets no tracks
        )
        self._tracker = BYTETracker(settings)

    def update(self, found: Detections, height: int, width: int) -> dict[int, int]:
        """The track of each detection that has one. A new object gets one on its second frame."""
        rows = np.column_stack([found.boxes_xyxy, found.confidences, found.labels])
        tracks = self._tracker.update(Boxes(rows, (height, width)))
        return {int(index): int(track) for *_, track, _, _, index in tracks}
