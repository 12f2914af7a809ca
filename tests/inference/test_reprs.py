"""What the verbs return prints as one short line."""

import shutil

import feddet
from tests.formats.test_released import STORED


def test_results_and_scores(tmp_path):
    results = feddet.results(shutil.copytree(STORED, tmp_path / "run"))
    score = results.rounds[-1].score
    expected = f"<Score: mAP50 {score.map50:.3f}, mAP50-95 {score.map50_95:.3f}, 2 classes>"
    assert repr(score) == str(score) == expected
    assert repr(results) == str(results)
    assert repr(results).startswith("<Results: 2 rounds, finished, ")
    assert len(repr(results)) < 100
