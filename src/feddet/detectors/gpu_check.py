"""Finds out why torch cannot use a machine's NVIDIA card, and what would make it."""

import os
import warnings
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch

# The builds for CUDA 12.6 end with torch 2.14. They run on any driver for CUDA 12, and on cards
# from compute capability 5.0 to 9.0.
_FOR_OLD_CARDS = (
    "`uv pip install --reinstall --torch-backend cu126 'torch<2.15' torchvision`, or under Compose "
    "set FEDDET_TORCH_BACKEND=cu126"
)
_USUAL = "`pip install --force-reinstall torch torchvision`"
_OLDEST_FOR_CUDA_12, _OLDEST_FOR_CUDA_13 = (5, 0), (7, 5)


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    driver_cuda: int  # the latest major release of CUDA that its driver runs


@cache
def fault_of(index: int) -> str | None:
    """None if torch can compute on that card, or if the machine shows no card."""
    with warnings.catch_warnings(action="ignore"):  # torch's own name no cure
        if not torch.cuda.is_available():
            is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
            card = None if is_hidden else card_at(0)
            return card and advice(card, torch.version.cuda, "torch finds no CUDA device")
        try:  # An old card counts as available, and fails only on its first kernel.
            torch.ones(2, device=torch.device("cuda", index)).sum().item()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            if "no kernel image" in cause:
                card = card_at(index)
                return advice(card, torch.version.cuda, cause) if card else cause
    return None  # Any other error may pass, as a lack of memory does, and is met where it arises.


def card_at(index: int) -> Card | None:
    """As the driver describes it, which does not depend on torch's build."""
    import pynvml  # type: ignore[import-untyped]

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        return Card(
            pynvml.nvmlDeviceGetName(handle),
            pynvml.nvmlDeviceGetCudaComputeCapability(handle),
            pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
        )
    return None


def advice(card: Card, torch_cuda: str | None, cause: str) -> str:
    """`torch_cuda` is the release that torch was built for, such as "13.2"."""
    built = int(torch_cuda.partition(".")[0]) if torch_cuda else None
    is_old = card.capability < _OLDEST_FOR_CUDA_13
    capability = "compute capability {}.{}".format(*card.capability)
    if card.capability < _OLDEST_FOR_CUDA_12:
        why = f"no torch that feddet runs on supports {capability}"
    elif card.driver_cuda < 12:
        why = f"its driver is for CUDA {card.driver_cuda}: install driver 580"
    elif not built:
        build = _FOR_OLD_CARDS if is_old or card.driver_cuda < 13 else _USUAL
        why = f"this torch is built without CUDA: run {build}"
    elif is_old and built >= 13:
        why = f"this torch has no kernels for {capability}: run {_FOR_OLD_CARDS}"
    elif card.driver_cuda < built:
        why = (
            f"its driver is for CUDA {card.driver_cuda}, and this torch for {built}: install "
            f"driver 580 or later, or run {_FOR_OLD_CARDS}"
        )
    elif "no kernel image" in cause:
        why = f"this torch is older than {capability}: run {_USUAL}"
    else:
        why = f"{cause}: check CUDA_VISIBLE_DEVICES, and that libcuda.so is on the library path"
    return f"torch cannot use the {card.name}, since {why}"
