"""Reads the tensors and plain data in a pickled model, and runs none of its code."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, serialization

from feddet.errors import FeddetError


@dataclass
class PickledModule:
    """What a checkpoint holds of one `nn.Module`."""

    class_path: str  # such as torch.nn.modules.conv.Conv2d
    attributes: dict[str, Any]
    tensors: dict[str, Tensor]  # its own parameters and buffers
    children: dict[str, "PickledModule"]

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "PickledModule"]]:
        """Itself and every descendant, each with the prefix of its keys in the state."""
        yield prefix, self
        for name, child in self.children.items():
            yield from child.walk(f"{prefix}{name}.")

    def state(self) -> dict[str, Tensor]:
        return {
            prefix + name: tensor
            for prefix, module in self.walk()
            for name, tensor in module.tensors.items()
        }


class _Inert:
    """Stands in for every class and function that a pickle names. It only keeps attributes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_model(path: Path) -> PickledModule:
    """The model in a YOLO trainer's checkpoint: the moving average, where it has one."""
    try:
        with _placeholders(path):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return _module(checkpoint.get("ema") or checkpoint["model"])
    except OSError as error:
        raise FeddetError(f"cannot read the weights {path}: {error.strerror}") from error
    except (
        pickle.UnpicklingError,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise FeddetError(
            f"{path} is damaged, has code of its own inside, or is not a checkpoint that holds a "
            "whole YOLO model; name the .pt file that its trainer saved"
        ) from error


@contextmanager
def _placeholders(path: Path) -> Iterator[None]:
    """Have torch's restricted unpickler replace every class it does not trust by a placeholder."""
    allowed_by_others = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        names = serialization.get_unsafe_globals_in_checkpoint(path)
        placeholders: dict[str, Any] = {name: type(name, (_Inert,), {}) for name in names}
        # dill names a built-in type, such as `set`, by a call, and then calls the result.
        placeholders |= {"dill._dill._load_type": lambda _: _Inert, "feddet.inert": _Inert}
        serialization.add_safe_globals([(each, name) for name, each in placeholders.items()])
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(allowed_by_others)


def _module(inert: object) -> PickledModule:
    members = vars(inert)
    tensors = members["_parameters"] | members["_buffers"]
    return PickledModule(
        type(inert).__name__,
        members,
        {name: tensor.detach() for name, tensor in tensors.items() if tensor is not None},
        {name: _module(child) for name, child in members["_modules"].items() if child is not None},
    )
