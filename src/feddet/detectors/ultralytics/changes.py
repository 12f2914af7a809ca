"""Changes to the network that the library builds from a YAML, as data that cannot hold code."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator
from torch import nn

from feddet.detectors.ultralytics.library import modules

_CONVOLUTION = "in_channels out_channels kernel_size stride padding dilation groups bias"
# The layers of torch that can be made, and the arguments that decide what each computes.
LAYERS = {
    name: arguments.split()
    for names, arguments in {
        "Conv2d": f"{_CONVOLUTION} padding_mode",
        "ConvTranspose2d": f"{_CONVOLUTION} output_padding",
        "BatchNorm2d": "num_features eps affine track_running_stats",
        "MaxPool2d": "kernel_size stride padding dilation ceil_mode",
        "Upsample": "size scale_factor mode align_corners",
        "Identity SiLU ReLU ReLU6 Hardswish Hardsigmoid Mish SELU Sigmoid Tanh": "",
        "LeakyReLU": "negative_slope",
        "PReLU": "num_parameters",
        "ELU CELU": "alpha",
        "GELU": "approximate",
        "Softplus": "beta threshold",
        "Hardtanh": "min_val max_val",
    }.items()
    for name in names.split()
}
CONTAINERS = ("Sequential", "ModuleList")
# The library's blocks that can be made, and the children that each runs, unfused or fused.
BLOCKS = {
    "Conv": [{"conv", "bn", "act"}, {"conv", "act"}],
    "DWConv": [{"conv", "bn", "act"}, {"conv", "act"}],
    "ConvTranspose": [{"conv_transpose", "bn", "act"}, {"conv_transpose", "act"}],
    "RepConv": [{"conv1", "conv2", "act"}, {"conv", "act"}],
    "RepVGGDW": [{"conv", "conv1", "act"}, {"conv", "act"}],
    "Bottleneck": [{"cv1", "cv2"}],
    "C3k": [{"cv1", "cv2", "cv3", "m"}],
}
PLACE = ("i", "f", "type", "np")  # a layer's number, inputs, name and size in the network

Number = Annotated[int, Field(ge=-8192, le=8192)]
Word = Literal[
    "nearest", "nearest-exact", "bilinear", "bicubic", "zeros", "reflect", "replicate", "circular",
    "same", "valid", "none", "tanh",
]  # fmt: skip
Real = Annotated[FiniteFloat, Field(ge=-8192, le=8192)]
Value = bool | Number | Real | Word | list[Number] | list[Real] | None


class Change(BaseModel):
    """A new module of the class `kind` at `path`, or with no `kind`, new values for the one there.

    A new block or container is empty, and the changes that follow it give its children.
    """

    path: Annotated[str, Field(pattern=r"^model(\.[a-z0-9]\w*)+$", max_length=200)]
    kind: str | None = None
    settings: dict[Annotated[str, Field(pattern=r"^[a-z]\w*$")], Value] = {}

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.kind not in (None, *LAYERS, *CONTAINERS, *BLOCKS):
            raise ValueError(f"{self.kind!r:.60} is not allowed")
        return self


def apply_changes(network: Any, changes: list[Change]) -> None:
    for change in changes:
        if change.kind is None:
            vars(network.get_submodule(change.path)).update(change.settings)
            continue
        parent_path, _, name = change.path.rpartition(".")
        parent, module = network.get_submodule(parent_path), _make(change.kind, change.settings)
        if parent is network.model:
            vars(module).update({key: vars(parent[int(name)])[key] for key in PLACE})
        setattr(parent, name, module)
    for change in changes:
        block = network.get_submodule(change.path)
        if change.kind in BLOCKS and is_fused(change.kind, set(block._modules)):
            block.forward = block.forward_fuse  # as the library's `fuse` leaves it


def is_fused(kind: str, children: set[str]) -> bool:
    return children in BLOCKS.get(kind, [])[1:]


def _make(kind: str, settings: dict[str, Any]) -> Any:
    if kind in BLOCKS:  # its constructor would make children of its own
        module = object.__new__(getattr(modules.block, kind, None) or getattr(modules.conv, kind))
        nn.Module.__init__(module)
        vars(module).update(settings)
        return module
    arguments = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in settings.items()
        if name in LAYERS.get(kind, ())
    }
    module = getattr(nn, kind)(**arguments)
    if isinstance(module, nn.BatchNorm2d):
        module.momentum = 0.03  # as in Ultralytics
    return module
