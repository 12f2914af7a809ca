"""A card that torch cannot use is named, with its cure. The cards and their faults are faked."""

import pytest
import torch

from feddet.detectors import gpu_check
from feddet.detectors.device import pick_device, place, placement
from feddet.detectors.gpu_check import Card, advice
from feddet.errors import FeddetError
from tests.support.training import bench

V100, T4 = Card("Tesla V100", (7, 0), 13), Card("Tesla T4", (7, 5), 12)
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("card", "built", "words"),
    [
        (V100, "13.2", "no kernels for compute capability 7.0: run .*cu126 'torch<2.15'"),
        (T4, "13.2", "driver is for CUDA 12, and this torch for 13: install driver 580 .*cu126"),
        (T4, None, "without CUDA: .*cu126"),
        (T4._replace(driver_cuda=13), None, "without CUDA: run `pip install"),
        (T4._replace(driver_cuda=11), "12.6", "CUDA 11: install driver 580$"),
        (Card("Tesla K80", (3, 7), 11), "13.2", "no torch .* supports compute capability 3.7"),
        (Card("RTX 5090", (12, 0), 13), "12.6", "older than compute capability 12.0"),
    ],
)
def test_the_advice_fits_the_card_the_driver_and_the_build(card, built, words):
    with pytest.raises(FeddetError, match=f"cannot use the {card.name}, since .*{words}"):
        raise FeddetError(advice(card, built, NO_KERNEL))


@pytest.fixture(params=["old driver", "old card"])
def unusable(request, monkeypatch):
    ones, is_old_card = torch.ones, request.param == "old card"

    def first_kernel(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError(NO_KERNEL)
        return ones(*shape, device=device, **options)

    detector = bench().detector
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_check, "card_at", lambda _: V100 if is_old_card else T4)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_old_card)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(is_old_card))
    monkeypatch.setattr(torch, "ones", first_kernel)
    gpu_check.fault_of.cache_clear()
    yield detector
    gpu_check.fault_of.cache_clear()


def test_auto_says_why_it_takes_the_cpu_and_cuda_is_refused(unusable, caplog):
    place(unusable, pick_device("auto"))
    assert "cu126" in caplog.text
    assert placement(unusable).startswith("on the CPU")
    assert "cannot use the Tesla" in placement(unusable)
    with pytest.raises(FeddetError, match=r"a GPU was asked for, but torch cannot use .*cu126"):
        pick_device("cuda")
