"""Moves a detector's state to and from named NumPy arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from feddet.detectors.interface import Detector
from feddet.errors import FeddetError
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Kind, Schema, Tensors, TensorSpec


def named_tensors(network: nn.Module) -> dict[str, Tensor]:
    """The network's live state, with a tied tensor only under its first name."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def batchnorms(network: nn.Module) -> dict[str, nn.modules.batchnorm._BatchNorm]:
    """The layers that keep running statistics, by the key of their running mean."""
    return {
        f"{name}.running_mean": module
        for name, module in network.named_modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats
    }


def schema_of(detector: Detector, freeze: str = "none") -> Schema:
    means = batchnorms(detector.network)

    def kind(name: str, tensor: Tensor) -> Kind:
        if freeze == "backbone" and detector.in_backbone(name):
            return Kind.FIXED
        if freeze == "all-but-head" and not detector.in_head(name):
            return Kind.FIXED
        if tensor.requires_grad:
            return Kind.PARAMETER
        if name in means:
            return Kind.BUFFER
        if name.replace("running_var", "running_mean") in means:
            return Kind.VARIANCE
        return Kind.FIXED

    return Schema(
        {
            name: TensorSpec(
                shape=tuple(tensor.shape),
                kind=kind(name, tensor),
                backbone=detector.in_backbone(name),
            )
            for name, tensor in named_tensors(detector.network).items()
        }
    )


def check_schema(detector: Detector, schema: Schema) -> None:
    """Refuse a network that was built differently here than where the run was set up."""
    built = {name: tuple(t.shape) for name, t in named_tensors(detector.network).items()}
    expected = schema.shapes(*Kind)
    for name in [*expected, *built]:
        if built.get(name) != expected.get(name):
            raise FeddetError(
                f"the run's model has {name} as {expected.get(name, 'absent')}, but here it is "
                f"{built.get(name, 'absent')}: install the versions that the run was set up with"
            )


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A dense copy on the CPU, which later training does not change."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def read_state(detector: Detector, names: Iterable[str]) -> Tensors:
    live = named_tensors(detector.network)
    return {name: to_array(live[name]) for name in names}


@torch.no_grad()
def load_state(detector: Detector, tensors: Mapping[str, Array]) -> None:
    """Copy in place, so that whatever holds the network's tensors sees the new values."""
    live = named_tensors(detector.network)
    detector.loads += 1
    for name, array in tensors.items():
        if name not in live or live[name].shape != array.shape:
            raise FeddetError(f"the weights have {name} as {array.shape}, and the model does not")
        live[name].copy_(torch.as_tensor(array))
    if not detector.network.training:  # Some of timm's layers cache their weights until then.
        detector.network.train().eval()
