"""Checkpoints made by any release of Ultralytics, with what that release computes from them.

As a script: FOLDER CASE..., with the release first on the path. A case is a YAML's name, with
`-fused` after it for a fused model.
"""

import copy
import importlib.util
import socket
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from torch import nn

NAMES = ["a", "b", "c"]


def images():
    """Square, since old releases gave an RT-DETR no other shape, and misplaced its positions."""
    blotches = torch.rand(3, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(blotches, 128, mode="bilinear")


@torch.no_grad()
def enliven(model):
    """As training would leave it: BatchNorm fits its inputs, and no value is its initial one."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "dfl" not in name:
            parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim == 1 else 0.01)

    def adopt_statistics(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance + variance.mean())

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(adopt_statistics) for norm in norms]
    model.eval()(images())
    for hook in hooks:
        hook.remove()
    model.names = dict(enumerate(NAMES))
    return model.half().float()


@torch.no_grad()
def outputs(model):
    """Of each branch of the head, and the decoded boxes where no selection follows."""
    model, found = copy.deepcopy(model).eval(), {}
    model.model[-1].shapes = []  # or an RT-DETR keeps anchors that `half` has rounded
    for name, module in model.model[-1].named_modules():
        if name == "enc_score_head" or (name.count(".") == 1 and "cv" in name.split(".")[0]):
            if [*module.parameters()]:
                module.register_forward_hook(lambda _, __, y, name=name: found.update({name: y}))
        elif name == "decoder":  # near ties change the order of the queries
            module.register_forward_hook(
                lambda _, __, y: found.update(queries=torch.cat(y, -1).sort(-2).values)
            )
    decoded = model(images())[0]
    is_plain_yolo = "cv2.0" in found and "one2one_cv2.0" not in found
    return found | ({"decoded": decoded} if is_plain_yolo else {})


def save(folder, case):
    import ultralytics
    from ultralytics.nn import tasks

    name = case.removesuffix("-fused")
    # The first releases need a path. Later ones find a YAML that serves every scale.
    path = next(Path(ultralytics.__file__).parent.rglob(f"{name}.yaml"), f"{name}.yaml")
    kind = tasks.RTDETRDetectionModel if name.startswith("rtdetr") else tasks.DetectionModel
    model = enliven(kind(str(path), nc=len(NAMES), verbose=False))
    if name != case:
        model = model.fuse().half().float()
    expected = outputs(model)
    # The release has replaced `torch.save` with its own, which uses dill where it can.
    torch.save({"model": None, "ema": model.half()}, folder / f"{case}.pt")
    torch.serialization.save(expected, folder / f"{case}.expected")


if __name__ == "__main__":
    # Old releases go online as they are imported, and import what only their plots need.
    socket.socket.connect = socket.getaddrinfo = MagicMock(side_effect=OSError)
    for package in ("pandas", "seaborn", "cpuinfo"):
        if not importlib.util.find_spec(package):
            sys.modules[package] = MagicMock(__spec__=importlib.machinery.ModuleSpec(package, None))
    for case in sys.argv[2:]:
        save(Path(sys.argv[1]), case)
