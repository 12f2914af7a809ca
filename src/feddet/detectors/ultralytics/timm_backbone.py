"""A timm feature extractor in place of a YOLO's backbone.

It becomes layer 0. Each layer that the neck reads becomes a 1×1 convolution from one of its feature
maps, so that the neck and the head are the YOLO's own.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat
from torch import Tensor, nn

from feddet.detectors.pretrained import misfit, unavailable
from feddet.detectors.ultralytics.changes import PLACE
from feddet.detectors.ultralytics.library import modules
from feddet.errors import FeddetError, suggest

# A transformer takes images of any size only if it is asked to, in the words of its own family.
_SIZINGS: dict[str, dict[str, bool]] = {
    "any": {},
    "dynamic": {"dynamic_img_size": True, "dynamic_img_pad": True},
    "loose": {"strict_img_size": False},
}
_TRIAL_SHAPES = (64, 128), (160, 96)
_POOLING = "SPPF", "SPPELAN", "SPP"  # the backbone's layers from this one on serve as neck


class Backbone(BaseModel):
    """The name has no colon or slash, with which timm would fetch or read a config."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9_]+$", max_length=100)]
    sizing: Literal["any", "dynamic", "loose"] = "any"
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class Features(nn.Module):
    """From images in [0, 1] to feature maps, with the images themselves last."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.timm = _extractor(backbone.name, **_SIZINGS[backbone.sizing])
        self._is_nhwc = getattr(self.timm, "output_fmt", "NCHW") == "NHWC"
        self.mean, self.deviation = (
            nn.Buffer(torch.tensor(each).view(3, 1, 1), persistent=False)
            for each in (backbone.mean, backbone.deviation)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.timm((images - self.mean) / self.deviation)
        return [*(each.permute(0, 3, 1, 2) if self._is_nhwc else each for each in maps), images]


class Tap(nn.Module):
    """The feature map nearest to a stride, at the width that the neck expects there."""

    def __init__(self, features: Features, stride: int, width: int) -> None:
        super().__init__()
        known = features.timm.feature_info
        distances = [abs(math.log2(each / stride)) for each in known.reduction()]
        self._index = max(i for i, each in enumerate(distances) if each == min(distances))
        self._stride, self._is_exact = stride, not distances[self._index]
        self.project = modules.Conv(known.channels()[self._index], width)
        self.project.bn.eps, self.project.bn.momentum = 1e-3, 0.03  # as in Ultralytics

    def forward(self, maps: list[Tensor]) -> Tensor:
        projected: Tensor = self.project(maps[self._index])
        size = [side // self._stride for side in maps[-1].shape[-2:]]
        if self._is_exact and list(projected.shape[-2:]) == size:
            return projected
        return nn.functional.interpolate(projected, size, mode="bilinear")


def described(name: str) -> Backbone:
    """`name` may end in the tag of its weights, as `resnet18.a1_in1k` does."""
    import timm

    architecture = name.partition(".")[0]
    if architecture not in (known := timm.list_models()):
        raise FeddetError(f"model.backbone: timm has no {name!r}; {suggest(architecture, known)}")
    try:
        card = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{architecture}.*")
        raise FeddetError(f"model.backbone: timm has no {name!r}; {suggest(name, tags)}") from None
    cause: object = None
    for sizing in _SIZINGS:
        fields = {"name": architecture, "sizing": sizing, "mean": card.mean, "deviation": card.std}
        try:
            features = Features(backbone := Backbone.model_validate(fields)).eval()
            with torch.no_grad():
                for shape in _TRIAL_SHAPES:
                    features(torch.zeros(1, 3, *shape))
            return backbone
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            cause = cause or error
    raise FeddetError(
        f"model.backbone: {name} gives no feature maps of RGB images of any size "
        f"({cause!s:.150}): choose another, such as resnet18 or convnext_tiny"
    )


def put_in(network: Any, backbone: Backbone) -> None:
    layers, count = network.model, len(network.yaml["backbone"])
    kinds = [type(layer).__name__ for layer in layers[:count]]
    count = next((index for index, kind in enumerate(kinds) if kind in _POOLING), count)
    sources = (each.f if isinstance(each.f, list) else [each.f] for each in layers[count:])
    read = {count - 1} | {index for own in sources for index in own if 0 <= index < count}
    if 0 in read or any(layer.f != -1 for layer in layers[:count]):
        raise FeddetError(
            "model.backbone: this model's own backbone is not a plain chain of layers"
        )

    features, output = Features(backbone), torch.zeros(1, 3, side := 128, side)
    for index in range(count):
        with torch.no_grad():
            output = (old := layers[index]).eval()(output)
        new: nn.Module = nn.Identity() if index else features
        if index in read:
            new = Tap(features, side // output.shape[-1], output.shape[1])
        vars(new).update({key: vars(old)[key] for key in PLACE}, f=0 if index in read else -1)
        layers[index] = new
    network.save = sorted({0, *network.save})


def load_weights(features: Any, name: str, weights: str) -> None:
    """`weights` is `pretrained`, or the path of a checkpoint of the timm model."""
    import timm

    is_file, path = weights != "pretrained", Path(weights).expanduser()
    if is_file and not path.is_file():
        raise FeddetError(f"model.weights: {weights} is neither a run nor a timm checkpoint")
    if not is_file and not timm.is_model_pretrained(name.partition(".")[0]):
        raise FeddetError(f"model.backbone: timm has no weights for {name}: set model.weights")
    try:
        # Only timm knows what a feature extractor calls the whole model's tensors.
        overlay = {"state_dict": _whole_state(name, path)} if is_file else {}
        source = timm.create_model(
            name, pretrained=True, features_only=True, pretrained_cfg_overlay=overlay
        )
        features.timm.load_state_dict(source.state_dict())
    except Exception as error:  # of the hub, of safetensors, of pickle or of torch
        cause = " ".join(str(error).split())[:200]
        raise (misfit(weights, cause) if is_file else unavailable(name, cause)) from error


def _whole_state(name: str, path: Path) -> dict[str, Tensor]:
    """With the file's tensors, but for its classifier. timm itself would let missing ones pass."""
    import timm

    stored, own = timm.models.load_state_dict(str(path)), timm.create_model(name).state_dict()
    with torch.device("meta"):
        needed = timm.create_model(name, num_classes=0).state_dict()
    if missing := [key for key in needed if key not in stored and not key.endswith("_tracked")]:
        raise ValueError(f"they lack {missing[0]} ({len(missing)} such tensors)")
    return {key: stored.get(key, each) if key in needed else each for key, each in own.items()}


def _extractor(name: str, **options: bool) -> Any:
    import timm  # a second of imports, which a plain YOLO is spared

    return timm.create_model(name, features_only=True, **options)
