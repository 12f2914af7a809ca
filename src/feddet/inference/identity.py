"""Identity switches against labelled tracks, as CLEAR MOT counts them. Classes play no part."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from feddet.boxes import Floats
from feddet.detectors.geometry import iou
from feddet.errors import FeddetError
from feddet.inference.results import Identity

Tracks = Mapping[int, Floats]  # each track's (4,) xyxy box in one frame

_MATCH_IOU = 0.5
_CONTINUATION_BONUS = 1000  # more than any frame's overlaps add up to


class IdentityCounter:
    def __init__(self, truth: Mapping[int, Tracks]) -> None:
        """`truth` is by frame, counted from 0."""
        self.result = Identity(labelled=0, matched=0, switches=0)
        self._truth = truth
        self._followed_by: dict[int, int] = {}  # each object's latest track

    def add(self, frame_index: int, tracks: Tracks) -> None:
        objects = self._truth.get(frame_index, {})
        self.result.labelled += len(objects)
        if not objects or not tracks:
            return
        true_xyxy, seen_xyxy = (torch.tensor(np.stack([*x.values()])) for x in (objects, tracks))
        overlap = iou(true_xyxy[:, None], seen_xyxy).numpy()
        object_ids, track_ids = list(objects), list(tracks)
        continues = np.array([[self._followed_by.get(o) == t for t in tracks] for o in objects])
        worth = (overlap + _CONTINUATION_BONUS * continues) * (overlap >= _MATCH_IOU)
        for row, column in zip(*linear_sum_assignment(worth, maximize=True), strict=True):
            if worth[row, column]:
                thing, track = object_ids[row], track_ids[column]
                self.result.matched += 1
                self.result.switches += self._followed_by.get(thing, track) != track
                self._followed_by[thing] = track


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
            frame, thing, box_xyxy = _mot_row(line) if "," in line else _kitti_row(line)
            if frame < 0 or box_xyxy.shape != (4,) or not np.isfinite(box_xyxy).all():
                raise ValueError
        except ValueError:
            raise FeddetError(
                f"{path} line {number}: expected a KITTI tracking row (frame, track, class, three "
                "numbers, box) or a MOTChallenge row (frame from 1, track, x, y, width, height)"
            ) from None
        if thing in truth[frame]:
            raise FeddetError(f"{path} line {number}: track {thing} is in that frame twice")
        if thing >= 0:
            truth[frame][thing] = box_xyxy
    return dict(truth)


def _kitti_row(line: str) -> tuple[int, int, Floats]:
    frame, thing, _, _, _, _, *rest = line.split()  # DontCare has the track -1
    return int(frame), int(thing), np.array(rest[:4], float)


def _mot_row(line: str) -> tuple[int, int, Floats]:
    frame, thing, x, y, width, height, *rest = map(float, line.split(","))
    if not (frame.is_integer() and thing.is_integer()):
        raise ValueError
    ignored = rest[:1] == [0]
    return int(frame) - 1, -1 if ignored else int(thing), np.array([x, y, x + width, y + height])
