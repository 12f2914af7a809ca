import json
import os
import subprocess
import sys

import numpy as np
import pytest

from feddet.federation.stage import BadUpdate
from feddet.tensors.files import save
from tests.federation.fuzzing import SCHEMA, WEIGHTS
from tests.support.stages import check_of


@pytest.mark.parametrize("examples", [600, pytest.param(3000, marks=pytest.mark.slow)])
def test_fuzzed_updates_are_refused_clearly_in_bounded_memory_and_time(examples, request):
    fuzzer = subprocess.run(
        [sys.executable, "-m", "tests.federation.fuzzing", str(examples)],
        cwd=request.config.rootpath,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves memory
        capture_output=True,
        text=True,
    )
    assert fuzzer.returncode == 0, fuzzer.stderr
    reached = json.loads(fuzzer.stdout).keys()
    assert reached >= {"accepted", "malformed", "wrong_tensors", "not_finite", "too_large"}


def test_the_bound_is_a_multiple_of_the_norm_of_the_parameters(tmp_path):
    check, path = (
        check_of(SCHEMA, WEIGHTS, {"participation.max_update_norm": 3}),
        tmp_path / "update",
    )
    save(path, WEIGHTS | {"w": 2.99 * WEIGHTS["w"]})
    assert check(path) == pytest.approx(2.99 * np.linalg.norm(WEIGHTS["w"]))
    save(path, WEIGHTS | {"w": 3.01 * WEIGHTS["w"]})
    with pytest.raises(BadUpdate, match="too_large"):
        check(path)


def test_a_gradient_is_bounded_by_its_clipping(tmp_path):
    check = check_of(SCHEMA, WEIGHTS, {"strategy.name": "fedsgd", "train.clip_norm": 2.5 / 1.1})
    save(tmp_path / "update", WEIGHTS)
    assert check(tmp_path / "update") == pytest.approx(6**0.5)
    save(tmp_path / "update", WEIGHTS | {"w": 1.1 * WEIGHTS["w"]})
    with pytest.raises(BadUpdate, match="too_large"):
        check(tmp_path / "update")


def test_growing_round_by_round_cannot_take_the_weights_to_infinity(tmp_path):
    huge = WEIGHTS | {"w": np.full((2, 3), 3e38, np.float32)}
    save(tmp_path / "update", huge)
    with pytest.raises(BadUpdate, match="too_large"):
        check_of(SCHEMA, huge)(tmp_path / "update")
