"""Every architecture, shrunk where it is large, and a few images to train it on."""

import copy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import nn

from feddet.data.fitting import PAD_GREY, fit, padded
from feddet.detectors import registry
from feddet.detectors.interface import Targets
from feddet.detectors.yolov7.network import STRIDES, Conv

CLASSES = ["red", "green"]
IMAGE_SIZE = 96

_RESNET = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 48, 64], "embedding_size": 16}
_TRANSFORMER = {
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "num_queries": 12,
    "dropout": 0.0,
}
_DETR = _TRANSFORMER | {
    "backbone_config": {"model_type": "resnet", "out_indices": [3], **_RESNET},
    "auxiliary_loss": True,
}
_RTDETR = _TRANSFORMER | {
    "backbone_config": {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4], **_RESNET},
    "encoder_in_channels": [32, 48, 64],
    "encoder_hidden_dim": 32,
    "decoder_in_channels": [32, 32, 32],
    "num_denoising": 8,
}
TRANSFORMERS = {"detr": _DETR, "rt_detr": _RTDETR, "rt_detr_v2": _RTDETR, "d_fine": _RTDETR}


def save_transformers(folder, model_type, classes, **settings):
    """A folder as the library itself writes it. Returns the model."""
    from transformers import AutoConfig, AutoModelForObjectDetection

    fields = TRANSFORMERS.get(model_type, {}) | settings
    config = AutoConfig.for_model(model_type, **fields, id2label=dict(enumerate(classes)))
    model = AutoModelForObjectDetection.from_config(config).eval()
    model.save_pretrained(folder)
    return model


def save_ultralytics(path, description, classes):
    """A checkpoint as the library's trainer leaves it. Returns the model."""
    from feddet.detectors.ultralytics.library import tasks

    is_rtdetr = not isinstance(description, str) and "RTDETR" in description["head"][-1][2]
    kind = tasks.RTDETRDetectionModel if is_rtdetr else tasks.DetectionModel
    model = kind(description, nc=len(classes), verbose=False)
    model.names = dict(enumerate(classes))
    torch.save({"model": None, "ema": model.half(), "fitness": np.float64(0.5)}, path)
    return model.float().eval()


def save_yolov7(path, network, names, anchors_wh, implicit=False):
    """The paper's trainer pickles a flat list of 78 layers, the last of them the head."""
    blocks = [block for block in network.modules() if isinstance(block, Conv)]
    head = nn.Module()
    head.m = copy.deepcopy(network.head)
    head.anchor_grid = nn.Buffer(anchors_wh.view(3, 1, 3, 1, 1, 2))
    if implicit:
        head.ia, head.im = (nn.ModuleList(nn.Module() for _ in STRIDES) for _ in "am")
        for layer, added, factor in zip(head.m, head.ia, head.im, strict=True):
            added.implicit = nn.Parameter(torch.randn(1, layer.in_channels, 1, 1))
            factor.implicit = nn.Parameter(torch.randn(1, layer.out_channels, 1, 1))
    model = nn.Module()
    model.model = nn.Sequential(*blocks, *(nn.Identity() for _ in range(77 - len(blocks))), head)
    model.names = names
    torch.save({"model": model}, path)
    return head


def small_rtdetr():
    return {
        "nc": 2,
        "backbone": [[-1, 1, "Conv", [width, 3, 2]] for width in (16, 32, 48, 64, 64)],
        "head": [
            [-1, 1, "AIFI", [64, 4]],
            [[2, 3, 5], 1, "RTDETRDecoder", ["nc", 64, 12, 4, 4, 2, 64]],
        ],
    }


def create(name, folder):
    """An untrained detector for CLASSES, by the way that a user would take."""
    torch.manual_seed(0)
    weights = "none"
    if name in TRANSFORMERS:
        save_transformers(folder, name, ["other"])
        name = str(folder)
    elif name == "rtdetr-l":
        weights = str(folder / "small.pt")
        save_ultralytics(weights, small_rtdetr(), CLASSES)
    return registry.create(name, weights, CLASSES, IMAGE_SIZE)


def scenes():
    """(pixels, boxes, labels) at 2.5 times the network's size. The last has no objects."""
    rng = np.random.default_rng(0)
    contents = [
        [([20, 25, 100, 105], 0)],
        [([130, 40, 220, 130], 1)],
        [([15, 50, 85, 140], 1), ([140, 15, 215, 85], 0)],
        [],
    ]
    for objects in contents:
        pixels = rng.integers(90, 130, (150, 240, 3), np.uint8)
        for (x1, y1, x2, y2), label in objects:
            pixels[y1:y2, x1:x2] = np.eye(3)[label] * 230
        boxes = np.array([box for box, _ in objects], np.float32).reshape(-1, 4)
        yield pixels, boxes, np.array([label for _, label in objects], np.int64)


def save_scenes(root):
    """As a data set in YOLO's format."""
    root.mkdir(exist_ok=True)
    (root / "data.yaml").write_text(f"names: {CLASSES}\ntrain: train/images\nval: val/images\n")
    for split in ("train", "val"):
        for part in ("images", "labels"):
            (root / split / part).mkdir(parents=True)
        for number, (pixels, boxes, labels) in enumerate(scenes()):
            Image.fromarray(pixels).save(root / split / f"images/{split}{number}.png")
            rows = [
                f"{label} {(x1 + x2) / 480} {(y1 + y2) / 300} {(x2 - x1) / 240} {(y2 - y1) / 150}\n"
                for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True)
            ]
            (root / split / f"labels/{split}{number}.txt").write_text("".join(rows))
    return root


def network_input(pixels):
    """One image as the network sees it: (height, width, 3) bytes."""
    fitted = fit(pixels, IMAGE_SIZE)
    margins = [(0, padded(side) - side) for side in fitted.shape[:2]]
    return np.pad(fitted, [*margins, (0, 0)], constant_values=PAD_GREY)


def batch(chosen):
    pixels, boxes, labels = zip(*chosen, strict=True)
    images = torch.from_numpy(np.stack([network_input(image) for image in pixels]))
    targets = Targets(
        torch.tensor([index for index, own in enumerate(labels) for _ in own], dtype=torch.int64),
        torch.from_numpy(np.concatenate(labels)),
        torch.from_numpy(np.concatenate(boxes)) * IMAGE_SIZE / 240,
    )
    return images.permute(0, 3, 1, 2) / 255, targets


# The steps and the learning rate with which each learns the scenes.
RECIPES = {
    "yolov8n": (50, 0.004),
    "yolo26n": (60, 0.004),
    "yolov7-tiny": (50, 0.003),
    "rtdetr-l": (150, 0.002),
    "detr": (250, 0.002),
    "rt_detr": (150, 0.002),
    "rt_detr_v2": (150, 0.002),
    "d_fine": (150, 0.002),
}


@cache
def trained(name):
    """Shared among tests, which must not change it."""
    with TemporaryDirectory() as folder:
        detector = create(name, Path(folder))
    overfit(detector, *RECIPES[name])
    return detector


def overfit(detector, steps, lr):
    images, targets = batch(scenes())
    network = detector.network.to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(network.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.15)
    for step in range(steps):
        optimizer.zero_grad()
        sum(detector.loss(images, targets, step / steps).values()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    # So short a run leaves the running statistics behind. Give each layer this batch's own.
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(_adopt_statistics) for norm in norms]
    network.eval()
    with torch.no_grad():
        detector.candidates(images)
    for hook in hooks:
        hook.remove()


def _adopt_statistics(norm, inputs):
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
