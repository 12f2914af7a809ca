"""Who is suspected, by the shares of their own classes that clients' models have kept."""

import pytest

from feddet.federation.validation_gate import ValidationGate, standings

UNLIKE = [0.78, 0.69, 0.44, 0.76, 0.56, 0.67, 0.63, 0.58, 0.79]  # of honest sites, under skew
ALIKE = [0.70, 0.66, 0.68, 0.71, 0.64, 0.67, 0.69, 0.65, 0.67]


@pytest.mark.parametrize(
    ("peers", "share", "is_suspect"),
    [
        (UNLIKE, 0.37, False),
        (UNLIKE, 0.1, True),
        (ALIKE, 0.37, True),
        (ALIKE, 0.5, False),
        ([3, 9, 1.5], 0.7, False),  # it has learnt less than the rest, and lost little
        ([1], 0.1, True),
        ([], 0, False),
        (ALIKE, None, False),
    ],
)
def test_a_suspect_keeps_far_less_than_its_peers_and_than_they_differ_by(peers, share, is_suspect):
    suspects, _ = standings(dict(enumerate(peers)) | {"it": share}, set())
    assert suspects == ({"it"} if is_suspect else set())


def test_small_falls_cannot_add_up_and_no_change_is_always_acceptable():
    assert ValidationGate(0.1).least_acceptable(0.75, best=0.8) == pytest.approx(0.7)
    assert ValidationGate(0.1).least_acceptable(0.5, best=0.8) == 0.5
