import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feddet.errors import FeddetError
from feddet.inference.consistency import ConsistencyMeter, IdentityCounter, read_tracks


def box(x):
    return np.array([x, 0, x + 20, 10.0])


def measure(frames, truth=None):
    meter = ConsistencyMeter(truth and IdentityCounter(truth))
    for index, tracks in frames:
        meter.add(index, tracks)
    return meter.result()


@given(st.lists(st.sets(st.integers(1, 4)), max_size=12))
def test_flicker_is_the_share_of_a_tracks_life_that_is_missing(frames):
    lives = ["".join("x" if t in frame else " " for frame in frames).strip() for t in range(1, 5)]
    joined = "".join(lives)
    result = measure(enumerate({track: box(0) for track in frame} for frame in frames))
    assert result.tracks == sum(map(bool, lives))
    assert result.flicker == (joined.count(" ") / len(joined) if joined else None)


def test_steady_motion_has_no_jitter_even_across_dropped_frames():
    assert measure((n, {1: box(7 * n)}) for n in (0, 1, 2, 5, 6)).jitter == pytest.approx(0)


def test_jitter_is_the_second_difference_over_the_size():
    # Two of the four edges have a second difference of 2 pixels, in a width of 20.
    assert measure((n, {1: box(n % 2)}) for n in range(6)).jitter == pytest.approx(2 / 20 / 2)


def test_switches_are_counted_across_gaps_and_a_good_match_is_kept():
    truth = {frame: {7: box(0), 8: box(100)} for frame in range(5)}
    tracked = [
        {1: box(0), 2: box(100)},
        {1: box(4), 3: box(0), 2: box(100)},  # 3 fits better, but 1 still fits
        {2: box(100)},
        {3: box(0), 2: box(115)},  # a switch; 2 has lost its object
        {2: box(0), 3: box(100)},  # two more
    ]
    identity = measure(enumerate(tracked), truth).identity
    assert identity.model_dump() == {"labelled": 10, "matched": 8, "switches": 3}


def test_kittis_tracks_follow_themselves(shared_data):
    path = shared_data("kitti-sequence") / "labels.txt"
    truth = read_tracks(path)
    boxes = sum("DontCare" not in line for line in path.read_text().splitlines())
    identity = measure(sorted(truth.items()), truth).identity
    assert (identity.labelled, identity.matched, identity.switches) == (boxes, boxes, 0)


def test_mot_counts_frames_from_one(tmp_path):
    (tmp_path / "gt.txt").write_text("1,5,10,20,30,40,1,1,1\r\n\r\n1,6,0,0,9,9,0,1,1\r\n")
    [(frame, tracks)] = read_tracks(tmp_path / "gt.txt").items()
    assert (frame, [*tracks], tracks[5].tolist()) == (0, [5], [10, 20, 40, 60])


@pytest.mark.parametrize(
    "line",
    ["0 1 Car 0 0 0 1 2 3", "Car 0 0 0 1 2 3 4 5 6", "0,1,1,2,3,4", "1,1,nan,2,3,4", "1,1,0,0,5,5"],
)
def test_a_bad_label_is_named_by_line(tmp_path, line):
    (tmp_path / "gt.txt").write_text(f"1,1,0,0,9,9\n{line}\n")
    with pytest.raises(FeddetError, match=r"gt\.txt line 2"):
        read_tracks(tmp_path / "gt.txt")
