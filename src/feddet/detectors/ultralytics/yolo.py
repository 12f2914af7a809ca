"""Ultralytics' one-stage detectors, from YOLOv3u to YOLO26."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from torch import Tensor, nn

from feddet.config.architecture import Architecture
from feddet.data.fitting import PAD_GREY, STRIDE
from feddet.detectors.geometry import to_xyxy
from feddet.detectors.interface import Targets
from feddet.detectors.selection import NMS_IOU
from feddet.detectors.ultralytics.changes import apply_changes
from feddet.detectors.ultralytics.common import UltralyticsDetector, library_batch
from feddet.detectors.ultralytics.layout import Layout
from feddet.detectors.ultralytics.library import tasks
from feddet.detectors.ultralytics.timm_backbone import put_in
from feddet.errors import FeddetError

# Ultralytics' loss gains. It decays its end-to-end loss by epoch, and with `epochs=2` that
# schedule takes the run's progress, from 0 to 1, as the epoch.
_LOSS_SETTINGS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5, epochs=2)


class Yolo(UltralyticsDetector):
    nms_iou = NMS_IOU

    def __init__(self, architecture: Architecture, layout: Layout) -> None:
        super().__init__(architecture, _build(layout, len(architecture.classes)))
        self._criterion: Any = None
        self._stride = int(self.head.stride.max())

    def loss(self, images: Tensor, targets: Targets, progress: float) -> dict[str, Tensor]:
        images = self._padded(images)
        outputs = self.training_outputs(images)
        if self._criterion is None:  # It is made only now, since it stays on the network's device.
            self._criterion = self.network.init_criterion()
        if hasattr(self._criterion, "decay"):
            self._criterion.o2m = self._criterion.decay(progress)
            self._criterion.o2o = 1 - self._criterion.o2m
        sums, _ = self._criterion(_in_float32(outputs), library_batch(images, targets))
        return dict(zip(("box", "class", "dfl"), sums / len(images), strict=True))

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # Of an end-to-end model's two heads, this is the one that the library predicts with.
        with self.autocast(images):
            outputs = self.head.forward_head(
                self.features(self._padded(images)), **self.head.one2many
            )
        decoded = self.head._inference(_in_float32(outputs)).transpose(1, 2)
        return to_xyxy(decoded[..., :4]), decoded[..., 4:]

    def class_layers(self) -> list[nn.Module]:
        return [branch[-1] for branch in _class_branches(self.head)]

    def in_head(self, name: str) -> bool:
        return name.startswith(f"model.{self.head.i}.")

    def architecture_for(self, classes: list[str]) -> Architecture:
        own = self.architecture
        width = {"class_width": own.layout.get("class_width") or len(own.classes)}
        return own.model_copy(update={"classes": classes, "layout": own.layout | width})

    def deployed(self) -> Self:
        twin = super().deployed()
        twin.one_label = True
        return twin

    def _padded(self, images: Tensor) -> Tensor:
        """A P6 model needs sides that are multiples of 64."""
        if self._stride <= STRIDE:
            return images
        below, right = (-side % self._stride for side in images.shape[-2:])
        return nn.functional.pad(images, (0, right, 0, below), value=PAD_GREY / 255)


class YoloOnTimm(Yolo):
    """With a timm feature extractor as its backbone, which Ultralytics could not load."""

    def in_backbone(self, name: str) -> bool:
        return name.startswith("model.0.")

    def save_native(self, path: Path) -> None:
        raise FeddetError(
            "Ultralytics cannot load a YOLO that has a timm backbone: export with --format onnx, "
            "which it can, or --format safetensors"
        )


def _build(layout: Layout, class_count: int) -> Any:
    # The library derives the class branch's width from the class count, so ask for that width.
    network = tasks.DetectionModel(layout.as_yaml(layout.class_width or class_count), verbose=False)
    apply_changes(network, layout.changes)
    if layout.timm:
        put_in(network, layout.timm)
    head = network.model[-1]
    for branch in _class_branches(head):
        branch[-1] = nn.Conv2d(branch[-1].in_channels, class_count, 1)
    head.nc = network.yaml["nc"] = class_count
    head.no = class_count + 4 * head.reg_max
    head.bias_init()
    head.dynamic = True  # A cached anchor grid could have the wrong dtype or autograd mode.
    network.args = _LOSS_SETTINGS
    return network


def _class_branches(head: Any) -> list[Any]:
    return [*head.cv3, *(getattr(head, "one2one_cv3", None) or ())]


def _in_float32(outputs: Any) -> Any:
    """Cast a head's outputs. Only the feature maps' sizes are read, so one channel is enough."""
    if isinstance(outputs, tuple):
        return _in_float32(outputs[1])
    if "one2many" in outputs:
        return {name: _in_float32(branch) for name, branch in outputs.items()}
    return {
        "boxes": outputs["boxes"].float(),
        "scores": outputs["scores"].float(),
        "feats": [features.detach()[:, :1].float() for features in outputs["feats"]],
    }
