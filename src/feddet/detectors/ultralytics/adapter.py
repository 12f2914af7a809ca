"""Builds an Ultralytics detector by name or from a `.pt` file."""

import re

import torch

from feddet.config.architecture import Architecture
from feddet.detectors.interface import Detector
from feddet.detectors.layouts import architecture_of, parse_layout
from feddet.detectors.pretrained import load_pretrained, locate, matching_rows
from feddet.detectors.ultralytics import timm_backbone
from feddet.detectors.ultralytics.changes import Change, apply_changes
from feddet.detectors.ultralytics.checkpoint import Checkpoint
from feddet.detectors.ultralytics.layout import Layout, published_layout
from feddet.detectors.ultralytics.rtdetr import RtDetr
from feddet.detectors.ultralytics.yolo import Yolo, YoloOnTimm
from feddet.errors import FeddetError

_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_YOLO_CLASS_ROWS = r"(one2one_)?cv3\.\d\.2"
_RTDETR_CLASS_ROWS = r"enc_score_head|dec_score_head\.\d+|denoising_class_embed"
_TRIAL_SIZE = 64
_BUILD_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def create(name: str, weights: str, classes: list[str], image_size: int) -> Detector:
    """A checkpoint brings its own layout, so `name` only says if it is a YOLO or an RT-DETR."""

    def build(layout: Layout) -> Detector:
        return rebuild(architecture_of("ultralytics", classes, image_size, layout))

    if name.endswith(".pt"):
        path = locate(name if weights in ("pretrained", "none") else weights, url="")
    elif weights == "none":
        return build(published_layout(name))
    else:
        path = locate(weights, f"{_RELEASE}/{name}.pt")

    checkpoint = Checkpoint(path)
    layout = checkpoint.layout
    if layout.is_rtdetr != (name in ("rtdetr-l", "rtdetr-x")):  # they train very differently
        kind, like = ("an RT-DETR", "rtdetr-l") if layout.is_rtdetr else ("a YOLO", "yolov8n")
        raise FeddetError(f"{path} holds {kind}; set model.name={like} and model.weights={path}")
    if weights != "none" or not checkpoint.is_fused:  # random weights need BatchNorm
        layout.changes = _changes(checkpoint)
    detector = build(layout)
    if weights == "none":
        return detector

    state, head = checkpoint.model.state(), checkpoint.head_name
    rows = matching_rows(classes, checkpoint.names)
    by_class = re.compile(rf"{head}\.({_YOLO_CLASS_ROWS}|{_RTDETR_CLASS_ROWS})\.(weight|bias)")
    load_pretrained(
        detector.network, state, path, {key: rows for key in state if by_class.fullmatch(key)}
    )
    return detector


def create_on(
    backbone: str, name: str, weights: str, classes: list[str], image_size: int
) -> Detector:
    """The neck and the head of the YOLO `name` are new. `weights` are the backbone's."""
    layout = published_layout(name).model_copy(update={"timm": timm_backbone.described(backbone)})
    detector = rebuild(architecture_of("ultralytics", classes, image_size, layout))
    if weights != "none":
        timm_backbone.load_weights(detector.network.get_submodule("model.0"), backbone, weights)
    return detector


def rebuild(architecture: Architecture) -> Detector:
    layout = parse_layout(Layout, architecture.layout)
    try:
        kind = RtDetr if layout.is_rtdetr else YoloOnTimm if layout.timm else Yolo
        return kind(architecture, layout)
    except _BUILD_ERRORS as error:
        raise FeddetError(f"the run's network is not one that feddet builds: {error}") from error


@torch.no_grad()
def _changes(checkpoint: Checkpoint) -> list[Change]:
    """How the checkpoint's network differs from its YAML's. The result is tested on an image."""
    layout, classes = checkpoint.layout, [""] * checkpoint.class_count
    kind = RtDetr if layout.is_rtdetr else Yolo
    try:
        detector = kind(architecture_of("ultralytics", classes, _TRIAL_SIZE, layout), layout)
        if changes := checkpoint.changes_from(detector.network):
            apply_changes(detector.network, changes)
            detector.network.eval()
            detector.candidates(torch.zeros(1, 3, _TRIAL_SIZE, _TRIAL_SIZE))
    except _BUILD_ERRORS as error:
        raise checkpoint.refusal(f"it does not run on an RGB image ({error!s:.200})") from error
    return changes
