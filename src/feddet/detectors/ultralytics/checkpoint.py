"""Reads an Ultralytics checkpoint. Its pickled modules define the network, and not its YAML.

Releases have built one YAML in different ways, and users fuse, prune and edit built networks.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import nn

from feddet.detectors.layouts import parse_layout
from feddet.detectors.pickles import PickledModule, read_model
from feddet.detectors.ultralytics.changes import (
    BLOCKS,
    CONTAINERS,
    LAYERS,
    PLACE,
    Change,
    is_fused,
)
from feddet.detectors.ultralytics.layout import Activation, Layout
from feddet.errors import FeddetError

_LIBRARY_CLASS = re.compile(
    r"(torch\.nn\.modules\.\w+|ultralytics\.nn\.modules(\.(conv|block|head|transformer))?)\.(\w+)"
)
_SAME_CLASS = {"SyncBatchNorm": "BatchNorm2d", "Silence": "Identity"}
# These say how a module was last run or exported, and not what it computes.
_TRANSIENT = {
    "training", "inplace", "dynamic", "export", "format", "shape", "shapes", "max_det", "xyxy",
    "legacy", "end2end", "agnostic_nms",
}  # fmt: skip


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = read_model(path)
        self.layout = parse_layout(
            Layout,
            _current_yaml(self.model.attributes.get("yaml")),
            f"{path} is not an Ultralytics box detector",
        )
        self.head_name = f"model.{len(self.layout.backbone) + len(self.layout.head) - 1}"
        head = dict(self.model.walk()).get(f"{self.head_name}.")
        if head is None or not isinstance(head.attributes.get("nc"), int):
            raise self.refusal(f"{self.head_name} is not the detection head that its YAML lists")
        self._head, self.class_count = head, head.attributes["nc"]
        for _, module in self.model.walk():
            _move_bias_into_batchnorm(module)
        if not self.layout.is_rtdetr:
            self._read_yolo_head()

    @property
    def names(self) -> dict[int, str]:
        names = self.model.attributes.get("names", [])
        return names if isinstance(names, dict) else dict(enumerate(names))

    @property
    def is_fused(self) -> bool:
        return any(is_fused(_kind(each), set(each.children)) for _, each in self.model.walk())

    def changes_from(self, network: Any) -> list[Change]:
        """What turns the network that the library builds from `layout` into the checkpoint's."""
        strides = self._head.attributes.get("stride")
        if strides is not None and not torch.equal(strides.float(), network.model[-1].stride):
            raise self.refusal(f"its strides, {strides.tolist()}, are not those of its YAML")
        layers = self.model.children["model"].children
        if len(layers) != len(network.model):
            raise self.refusal(f"it has {len(layers)} layers, and its YAML {len(network.model)}")
        changes: list[Change] = []
        for (name, layer), built in zip(layers.items(), network.model, strict=True):
            if _plain(layer.attributes.get("f")) != built.f:
                raise self.refusal(f"model.{name} takes other inputs than its YAML lists")
            changes += self._changes(f"model.{name}", layer, built)
        return changes

    def refusal(self, reason: str) -> FeddetError:
        return FeddetError(
            f"feddet cannot build the network in {self.path}: {reason}. Use a checkpoint that "
            "an unmodified Ultralytics saved, or start from a published model"
        )

    def _read_yolo_head(self) -> None:
        branches = self._head.children
        is_end2end = self._head.attributes.get("end2end") or self.layout.end2end
        if is_end2end or _kind(self._head) == "v10Detect":
            # Fusing drops one of the two heads. It is restored as a copy of the one that was kept.
            for name in ("cv2", "cv3"):
                pair = (name, f"one2one_{name}")
                kept = [branches[key] for key in pair if key in branches and branches[key].state()]
                if len(kept) == 1:
                    branches.update(dict.fromkeys(pair, kept[0]))
        self.layout.end2end = "one2one_cv2" in branches
        self.layout.reg_max = self._head.attributes.get("reg_max", self.layout.reg_max)
        if (classifier := self._head.state().get("cv3.0.2.weight")) is not None:
            self.layout.class_width = classifier.shape[1]

    def _changes(self, path: str, theirs: PickledModule, built: Any) -> Iterator[Change]:
        """`built` is the module that the library has at `path`, if it has one."""
        kind, children = _kind(theirs), set(theirs.children)
        hooked = any(theirs.attributes.get(f"_forward{when}_hooks") for when in ("", "_pre"))
        if hooked or ("forward" in theirs.attributes and not is_fused(kind, children)):
            raise self.refusal(f"{path} runs a hook or a forward pass of its own")
        settings = _settings(kind, theirs.attributes, "bias" in theirs.tensors)
        is_same_block = type(built).__name__ == kind and _has_children(built, children)
        if is_same_block:
            ours = _settings(kind, vars(built), getattr(built, "bias", None) is not None)
            others = {k: v for k, v in settings.items() if ours.get(k, v) != v}
            if others and kind in LAYERS:
                yield self._change(path, kind, settings)
            elif others:
                yield self._change(path, None, others)
        elif kind in LAYERS or kind in CONTAINERS or children in BLOCKS.get(kind, []):
            yield self._change(path, kind, settings)
        elif type(built).__name__ == kind:
            odd = ", ".join(sorted(children ^ set(built._modules)))
            raise self.refusal(f"the {kind} at {path} differs from Ultralytics' in {odd}")
        else:
            raise self.refusal(f"{path} is a {theirs.class_path}")
        for name, child in theirs.children.items():
            counterpart = built._modules[name] if is_same_block else None
            yield from self._changes(f"{path}.{name}", child, counterpart)

    def _change(self, path: str, kind: str | None, settings: dict[str, Any]) -> Change:
        data = {"path": path, "kind": kind, "settings": settings}
        return parse_layout(Change, data, f"feddet cannot build {path} of {self.path}")


def _current_yaml(yaml: Any) -> Any:
    """The YAML without the keys that are read from the modules, and with `Silence` renamed."""
    if not isinstance(yaml, dict):
        return yaml
    yaml = {key: value for key, value in yaml.items() if key not in ("changes", "class_width")}
    try:
        TypeAdapter(Activation).validate_python(yaml.get("activation"))
    except ValidationError:
        yaml["activation"] = None
    with suppress(LookupError, TypeError):  # Parsing the layout reports a malformed one.
        if yaml["backbone"][0][2] == "Silence":
            yaml["backbone"][0][2] = "nn.Identity"
    return yaml


def _move_bias_into_batchnorm(block: PickledModule) -> None:
    """Merge a convolution's bias into the BatchNorm after it. Official YOLO12 files have one."""
    if _kind(block) in ("Conv", "DWConv") and block.children.keys() >= {"conv", "bn"}:
        convolution, norm = block.children["conv"].tensors, block.children["bn"].tensors
        if "bias" in convolution and "running_mean" in norm:
            norm["running_mean"] = norm["running_mean"].float() - convolution.pop("bias").float()


def _kind(module: PickledModule) -> str:
    """The name of a class of torch or Ultralytics, and the whole path of any other."""
    found = _LIBRARY_CLASS.fullmatch(module.class_path)
    return _SAME_CLASS.get(found[4], found[4]) if found else module.class_path


def _has_children(built: nn.Module, names: set[str]) -> bool:
    own = {name for name, child in built._modules.items() if child is not None}
    # Earlier releases had an MLP's activation in its code, and did not normalize its output.
    optional = {"act", "out_norm"} if type(built).__name__ == "MLP" else set()
    return own - optional <= names <= own


def _settings(kind: str, attributes: dict[str, Any], has_bias: bool) -> dict[str, Any]:
    """A layer's arguments, or a block's plain attributes. Older releases lack some."""
    plain = {name: _plain(value) for name, value in attributes.items()}
    if kind in LAYERS:
        plain["bias"] = has_bias
        return {name: plain[name] for name in LAYERS[kind] if name in plain}
    return {
        name: value
        for name, value in plain.items()
        if isinstance(value, int | float | list | None)
        and not (name.startswith("_") or name in _TRANSIENT or name in PLACE)
    }


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
