"""Tracking metrics: flicker, jitter, and identity switches against labelled tracks."""

from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from feddet.boxes import Floats
from feddet.detectors.geometry import iou
from feddet.errors import FeddetError
from feddet.inference.results import Consistency, Identity

Tracks = Mapping[int, Floats]  # each track's (4,) xyxy box in one frame

_MATCH_IOU = 0.5
_CONTINUATION_BONUS = 1000  # more than any frame's overlaps add up to
_FORGET_AFTER_FRAMES = 1000  # far longer than the tracker remembers; bounds a stream's memory


class IdentityCounter:
    """Counts identity switches as CLEAR MOT does. Classes play no part."""

    def __init__(self, truth: Mapping[int, Tracks]) -> None:
        """`truth` is by frame, counted from 0."""
        self.result = Identity(labelled=0, matched=0, switches=0)
        self._truth = truth
        self._last_match: dict[int, int] = {}  # the latest track that matched each object

    def add(self, frame_index: int, tracks: Tracks) -> None:
        objects = self._truth.get(frame_index, {})
        self.result.labelled += len(objects)
        if not objects or not tracks:
            return
        true_xyxy, seen_xyxy = (torch.tensor(np.stack([*x.values()])) for x in (objects, tracks))
        overlap = iou(true_xyxy[:, None], seen_xyxy).numpy()
        object_ids, track_ids = list(objects), list(tracks)
        continues = np.array([[self._last_match.get(o) == t for t in tracks] for o in objects])
        scores = (overlap + _CONTINUATION_BONUS * continues) * (overlap >= _MATCH_IOU)
        for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
            if scores[row, column]:
                object_id, track = object_ids[row], track_ids[column]
                self.result.matched += 1
                self.result.switches += self._last_match.get(object_id, track) != track
                self._last_match[object_id] = track


class ConsistencyMeter:
    """Measures flicker and jitter frame by frame. Steady motion has no jitter."""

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


def read_tracks(path: Path) -> dict[int, Tracks]:
    """A KITTI tracking label file, or a MOTChallenge `gt.txt`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise FeddetError(f"cannot read the labels {path}: {reason}") from error
    truth: dict[int, dict[int, Floats]] = defaultdict(dict)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            frame, object_id, box_xyxy = _mot_row(line) if "," in line else _kitti_row(line)
            if frame < 0 or box_xyxy.shape != (4,) or not np.isfinite(box_xyxy).all():
                raise ValueError
        except ValueError:
            raise FeddetError(
                f"{path} line {number}: expected a KITTI tracking row (frame, track, class, three "
                "numbers, box) or a MOTChallenge row (frame from 1, track, x, y, width, height)"
            ) from None
        if object_id in truth[frame]:
            raise FeddetError(f"{path} line {number}: track {object_id} is in that frame twice")
        if object_id >= 0:
            truth[frame][object_id] = box_xyxy
    return dict(truth)


def _kitti_row(line: str) -> tuple[int, int, Floats]:
    frame, object_id, _, _, _, _, *rest = line.split()  # DontCare has the track -1
    return int(frame), int(object_id), np.array(rest[:4], float)


def _mot_row(line: str) -> tuple[int, int, Floats]:
    frame, object_id, x, y, width, height, *rest = map(float, line.split(","))
    if not (frame.is_integer() and object_id.is_integer()):
        raise ValueError
    ignored = rest[:1] == [0]
    return (
        int(frame) - 1,
        -1 if ignored else int(object_id),
        np.array([x, y, x + width, y + height]),
    )
