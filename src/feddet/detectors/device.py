"""Where a detector runs, and in what precision."""

import logging

import torch

from feddet.detectors import threads
from feddet.detectors.gpu_check import fault_of
from feddet.detectors.interface import Detector
from feddet.detectors.out_of_memory import PassSize
from feddet.errors import FeddetError
from feddet.tensors.arrays import Array

log = logging.getLogger(__name__)

_PIXELS_A_CPU_PASS = 2**21
_GPU_BYTES_A_PIXEL = 2048  # about what the largest YOLO needs to train in mixed precision


def pick_device(wanted: str = "auto", replica: int = 0) -> torch.device:
    """Replicas on one machine take its GPUs in turn."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise FeddetError(
            f"the device is auto, cpu or cuda, not {wanted}: CUDA_VISIBLE_DEVICES picks among GPUs"
        )
    if wanted == "cpu":
        return torch.device("cpu")
    fault = fault_of(index := replica % (torch.cuda.device_count() or 1))
    if not fault and torch.cuda.is_available():
        return torch.device("cuda", index)
    if wanted == "cuda":
        fault = fault or "this machine shows none: check the NVIDIA driver"
        raise FeddetError(f"a GPU was asked for, but {fault}. Or ask for the device `cpu`")
    if fault:
        log.warning("%s", fault)
    return torch.device("cpu")


def pick_precision(wanted: str, device: torch.device) -> torch.dtype:
    if wanted != "auto":
        precision: torch.dtype = getattr(torch, wanted)
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Emulated bf16 is about ten times slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def place(detector: Detector, device: torch.device, precision: str = "auto") -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    network, layout = detector.network, torch.channels_last
    PassSize().fit(1, lambda _: network.to(device, memory_format=layout))  # type: ignore[call-overload]
    detector.precision = pick_precision(precision, device)


def device_of(detector: Detector) -> torch.device:
    return next(detector.network.parameters()).device


def for_coding(tensor: torch.Tensor) -> Array:
    """As a codec is to have it. On a CPU, NumPy's matrix products are up to twice as fast."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor


def images_per_pass(device: torch.device, pixels: int) -> int:
    """A CPU is fastest while a pass stays in its cache, and a GPU on the most that it can hold."""
    if device.type != "cuda":
        return max(1, _PIXELS_A_CPU_PASS // pixels)
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return max(1, memory // (_GPU_BYTES_A_PIXEL * pixels))


def peak_gpu_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_reserved() if device.type == "cuda" else 0


def placement(detector: Detector) -> str:
    """Such as "on GPU 0 (Tesla T4) in float16"."""
    device, precision = device_of(detector), str(detector.precision).removeprefix("torch.")
    if device.type == "cuda":
        return f"on GPU {device.index} ({torch.cuda.get_device_name(device)}) in {precision}"
    # Only if a GPU was looked for, since to look for one takes some of its memory.
    fault = fault_of.cache_info().currsize and fault_of(0)
    return f"on the CPU in {precision}, with {threads.described()}" + (
        f"; {fault}" if fault else ""
    )
