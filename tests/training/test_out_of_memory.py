import time

import numpy as np
import pytest
import torch

from feddet.detectors.evaluation import evaluate
from feddet.errors import FeddetError
from tests.support.training import bench, same_bits
from tests.training.troubles import ALWAYS, troubled


def refusal_of(allocate):
    with pytest.raises((RuntimeError, MemoryError)) as raised:
        allocate(2**60)
    return raised.value


# The texts are those in torch's CUDA libraries.
FORMS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    RuntimeError("FIND was unable to find an engine to execute this computation"),
    RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"),
    refusal_of(lambda size: torch.empty(size, dtype=torch.uint8)),
    refusal_of(lambda size: np.empty(size, np.uint8)),
]


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seen := []).append)
    return seen


@pytest.mark.parametrize("error", FORMS, ids=lambda error: str(error)[:40])
def test_a_passing_shortage_in_any_form_changes_nothing(error):
    own = bench({"train.steps": 3})
    with troubled(own):
        expected = own.train(own.job())

    with troubled(own, memory=[1], error=error):
        assert same_bits(own.train(own.job()), expected)


def test_another_error_is_not_taken_for_one():
    own = bench()
    error = RuntimeError("CUDA error: an illegal memory access was encountered")

    with troubled(own, memory=[0], error=error), pytest.raises(RuntimeError, match="illegal"):
        own.train(own.job())


def test_a_lasting_shortage_falls_back_to_accumulation():
    small = bench({"train.batch_size": 8})
    planned = bench({"train.batch_size": 2, "train.accumulate": 4})

    with troubled(small, memory=ALWAYS, images_that_fit=3) as passes, troubled(planned):
        assert same_bits(small.train(small.job()), planned.train(planned.job()))
    assert [each.size for each in passes] == [2] * 8


def test_the_whole_batch_returns_with_the_memory():
    own = bench({"train.steps": 12})

    with troubled(own, memory=range(16), images_that_fit=2) as passes:
        own.train(own.job())

    assert [each.size for each in passes] == [2] * 16 + [4] * 4


def test_a_lasting_shortage_seldom_costs_a_failed_pass():
    from feddet.detectors.out_of_memory import PassSize

    pass_size, tried = PassSize(), []

    def work(size):
        tried.append(size)
        if size > 8:
            raise torch.OutOfMemoryError

    for _ in range(1000):
        pass_size.fit(16, work)

    assert tried.count(8) == 1000
    assert tried.count(16) < 50


def test_it_waits_for_memory_that_another_program_holds(pauses):
    own = bench({"train.steps": 1})

    with troubled(own, memory=range(6)) as passes:
        own.train(own.job())

    assert (pauses, len(passes)) == ([1, 2, 4], 4)


def test_an_image_that_never_fits_is_an_error_that_says_what_to_do(pauses):
    own = bench()
    troubles = troubled(own, memory=ALWAYS, error=FORMS[0])

    with troubles, pytest.raises(FeddetError, match=r"smaller train\.image_size.*2\.00 GiB"):
        own.train(own.job())
    assert sum(pauses) == 30


@pytest.mark.parametrize(("failures", "images_that_fit"), [(1, 0), (1000, 2)])
def test_finding_objects_survives_a_shortage(failures, images_that_fit):
    """Scoring, pseudo-labelling and prediction all find them with this one function."""
    own = bench()
    _, expected = evaluate(own.detector, own.images)
    detect, failing = own.detector.detect, iter(range(failures))

    def limited(images, min_confidence):
        if len(images) > images_that_fit and next(failing, None) is not None:
            raise FORMS[2]
        return detect(images, min_confidence)

    own.detector.detect = limited
    _, found = evaluate(own.detector, own.images)

    assert len(found) == len(own.images) > 2
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.confidences, theirs.confidences, atol=1e-6)
