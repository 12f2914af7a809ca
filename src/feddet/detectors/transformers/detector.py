"""DETR and its descendants as detectors."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import torch
import transformers
from torch import Tensor
from torch.utils._pytree import tree_map_only

from feddet.config.architecture import Architecture
from feddet.detectors.detr import Detr
from feddet.detectors.geometry import extent, to_cxcywh, to_xyxy
from feddet.detectors.interface import Targets
from feddet.detectors.layouts import parse_layout
from feddet.detectors.transformers.layout import Layout
from feddet.detectors.transformers.network import build
from feddet.detectors.transformers.processor import processor_for

_SOFTMAX_MODELS = ("detr", "table-transformer", "yolos")  # the last logit is "no object"
# What the library's box check and SciPy's matching say of predictions that are not finite.
_NOT_FINITE = re.compile(r"boxes\d must be in|invalid numeric entries|cost matrix is infeasible")


class TransformersDetector(Detr):
    network: Any

    def __init__(self, architecture: Architecture) -> None:
        self._layout = parse_layout(Layout, architecture.layout)
        super().__init__(architecture, build(self._layout, architecture.classes))
        config = self.network.config
        self._softmax = config.model_type in _SOFTMAX_MODELS
        yolos_queries = getattr(config, "num_detection_tokens", None)
        self.queries = getattr(config, "num_queries", yolos_queries)
        # The library decodes boxes and computes the loss inside its forward pass. So that pass is
        # in float32, and only the parts that do most of the arithmetic are under autocast.
        for name, part in self.network.base_model.named_children():
            if name.endswith("backbone") or name == "encoder":
                part.forward = partial(self._mixed, part.forward)

    def loss(self, images: Tensor, targets: Targets, progress: float) -> dict[str, Tensor]:
        counts = targets.image_index.bincount(minlength=len(images)).tolist()
        boxes = (to_cxcywh(targets.boxes_xyxy) / extent(images)).split(counts)
        labels = [
            {"class_labels": image_labels, "boxes": image_boxes}
            for image_labels, image_boxes in zip(targets.labels.split(counts), boxes, strict=True)
        ]
        try:
            return {"set": self._forward(images, labels=labels).loss}
        except ValueError as error:
            if not _NOT_FINITE.search(str(error)):
                raise
        return {"set": images.new_full((), torch.nan, requires_grad=True)}

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._forward(images)
        logits = outputs.logits
        scores = logits.softmax(dim=-1)[..., :-1] if self._softmax else logits.sigmoid()
        return to_xyxy(outputs.pred_boxes) * extent(images), scores

    def in_backbone(self, name: str) -> bool:
        return "backbone." in name or name.startswith("vit.")

    def deployed(self) -> Self:
        twin = super().deployed()
        twin.one_label = self._softmax
        return twin

    def save_native(self, path: Path) -> None:
        size = self.architecture.image_size
        self._limit_queries(size, size)
        with quiet():
            self.network.save_pretrained(path)
            processor_for(self._layout, size).save_pretrained(path)

    def _forward(self, images: Tensor, **arguments: object) -> Any:
        self._limit_queries(*images.shape[-2:])
        mean = images.new_tensor(self._layout.pixel_mean)[:, None, None]
        std = images.new_tensor(self._layout.pixel_std)[:, None, None]
        with _exportable(self.network) if torch.compiler.is_exporting() else nullcontext():
            return self.network(pixel_values=(images - mean) / std, **arguments)

    def _limit_queries(self, height: int, width: int) -> None:
        """RT-DETR picks its queries among the cells of its feature maps, which may be too few."""
        config = self.network.config
        if self.queries and (strides := getattr(config, "feat_strides", None)):
            cells = sum((height // stride) * (width // stride) for stride in strides)
            # This bypasses the config's type check, since ONNX export makes the count symbolic.
            vars(config)["num_queries"] = torch.sym_min(self.queries, cells)

    def _mixed(self, forward: Callable[..., object], *args: object, **kwargs: object) -> object:
        with self.autocast(next(self.network.parameters())):
            outputs = forward(*args, **kwargs)
        return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, outputs)


def _exportable(network: object) -> AbstractContextManager[object]:
    """Patch out the casts that would fix the input shape in ONNX, and a check that it lacks."""
    return patch.multiple(
        inspect.getmodule(network),
        create=True,
        torch_int=lambda size: size,
        len=lambda items: items.shape[0] if isinstance(items, Tensor) else len(items),
        torch_compilable_check=lambda *_, **__: None,
    )


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the library's progress bars and load reports. feddet checks the loading itself."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
