"""An Ultralytics model's YAML, narrowed to what can only describe a detection network.

Ultralytics evaluates `activation`, looks a layer's name up among all its globals, and has layers
that download weights. So each of those is a closed list here.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from feddet.detectors.ultralytics.changes import Change, Number
from feddet.detectors.ultralytics.library import MODELS, YAML
from feddet.detectors.ultralytics.timm_backbone import Backbone

Head = Literal["Detect", "v10Detect", "RTDETRDecoder"]
Block = Literal[
    "A2C2f", "AConv", "ADown", "AIFI", "Bottleneck", "BottleneckCSP", "C1", "C2", "C2PSA", "C2f",
    "C2fCIB", "C2fPSA", "C3", "C3Ghost", "C3TR", "C3k2", "C3x", "CBFuse", "CBLinear", "Concat",
    "Conv", "ConvTranspose", "DWConv", "ELAN1", "Focus", "GhostBottleneck", "GhostConv", "HGBlock",
    "HGStem", "PSA", "RepC3", "RepNCSPELAN4", "ResNetLayer", "SCDown", "SPP", "SPPELAN", "SPPF",
    "nn.BatchNorm2d", "nn.ConvTranspose2d", "nn.Identity", "nn.MaxPool2d", "nn.Upsample",
    "nn.ZeroPad2d",
]  # fmt: skip
Factor = Annotated[float, Field(ge=0, le=8)]
Argument = bool | Number | Factor | list[Number] | Literal["nc", "None", "nearest"] | None
Repeats = Annotated[int, Field(ge=1, le=64)]
Layer = tuple[Number | list[Number], Repeats, Block | Head, list[Argument]]  # inputs come first
Layers = Annotated[list[Layer], Field(min_length=1, max_length=256)]
Activation = Annotated[
    str, Field(pattern=r"^(torch\.)?nn\.(SiLU|ReLU6?|LeakyReLU|Hardswish|Mish|GELU)\([0-9.]*\)$")
]


class Layout(BaseModel):
    """The keys are Ultralytics' own, but for the last three. Any others are dropped."""

    backbone: Layers
    head: Layers
    scale: Annotated[str, Field(pattern="^[a-z]?$")] | None = None
    scales: dict[str, tuple[Factor, Factor, Number]] | None = None
    depth_multiple: Factor = 1.0
    width_multiple: Factor = 1.0
    activation: Activation | None = None
    end2end: bool = False
    reg_max: Repeats = 16
    # The channels of a YOLO head's class branch, where a checkpoint's class count has set them.
    class_width: Number | None = None
    # Where a checkpoint's modules are not those that the library builds from the keys above.
    changes: Annotated[list[Change], Field(max_length=8192)] = []
    timm: Backbone | None = Field(default=None, exclude_if=lambda own: own is None)

    @model_validator(mode="after")
    def _ends_in_a_head(self) -> Self:
        if self.head[-1][2] not in get_args(Head):
            raise ValueError("the last layer must be a detection head")
        return self

    @property
    def is_rtdetr(self) -> bool:
        return self.head[-1][2] == "RTDETRDecoder"

    def as_yaml(self, class_count: int) -> dict[str, Any]:
        own = {"class_width", "changes", "timm"}
        return self.model_dump(mode="json", exclude_none=True, exclude=own) | {"nc": class_count}


def published_layout(name: str) -> Layout:
    """The layout that the library ships for a model of the catalogue."""
    stem, scale = name.removesuffix("u"), None
    if not any(MODELS.glob(f"*/{stem}.yaml")):
        stem, scale = stem[:-1], stem[-1]
    layout = Layout.model_validate(YAML.load(next(MODELS.glob(f"*/{stem}.yaml"))))
    return layout.model_copy(update={"scale": scale or next(iter(layout.scales or ()), None)})
