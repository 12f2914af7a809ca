"""A detector as an ONNX graph, from images of any number and shape to candidate boxes.

Every family is written in Ultralytics' layout, since it misreads any other without an error.
"""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxscript import ir
from torch import Tensor, nn

from feddet.data.fitting import STRIDE
from feddet.data.pixel_range import PixelRange
from feddet.detectors.geometry import to_cxcywh
from feddet.detectors.interface import Detector
from feddet.errors import FeddetError

_FORMAT = 2  # format 1 has no such entry, and has the outputs `boxes_xyxy` and `scores`
_TOLERANCE = 1e-3
_ULTRALYTICS_DEFAULT_SIZE = 640


class _Candidates(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network = detector.network
        self._candidates = detector.candidates

    def forward(self, images: Tensor) -> Tensor:
        """(n, 4 + classes, candidates): centre and size in pixels, and then the confidences."""
        boxes_xyxy, scores = self._candidates(images)
        return torch.cat([to_cxcywh(boxes_xyxy), scores], dim=-1).transpose(1, 2)


def save_onnx(detector: Detector, path: Path, pixel_range: PixelRange | None) -> None:
    detector = detector.deployed()
    # A length of one, in the batch or in a feature map, would be taken as fixed.
    side = max(detector.architecture.image_size, 2 * STRIDE)
    example = torch.zeros(2, 3, side, side + STRIDE)
    detector.candidates(example)  # A detector that cannot be exported raises its own error here.
    rows, columns = torch.export.Dim("rows"), torch.export.Dim("columns")
    shape = {0: torch.export.Dim("batch"), 2: STRIDE * rows, 3: STRIDE * columns}
    try:
        with _quiet():
            program = torch.onnx.export(
                _Candidates(detector).eval(),
                (example,),
                input_names=["images"],
                output_names=["output0"],
                dynamic_shapes=[shape],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise _export_error(error.__cause__ or error) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    if detector.architecture.image_size != _ULTRALYTICS_DEFAULT_SIZE:
        _leave_batch_axis_unnamed(program.model.graph)
    metadata = _metadata(detector, pixel_range) | _ultralytics_metadata(detector)
    program.model.metadata_props.update(metadata)
    program.save(path, external_data=False)
    _verify(
        detector, path, torch.rand(3, 3, side + STRIDE, side - STRIDE, generator=torch.Generator())
    )


def _leave_batch_axis_unnamed(graph: ir.Graph) -> None:
    """Ultralytics ignores the metadata's `imgsz`, for its own default, if this axis has a name.

    onnxruntime would infer the output's name for it from any other value's.
    """
    for value in [*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs)]:
        if value.shape is not None:
            value.shape = ir.Shape([None if "batch" in str(axis) else axis for axis in value.shape])


def _metadata(detector: Detector, pixel_range: PixelRange | None) -> dict[str, str]:
    """Each value is JSON. Ultralytics makes every key an attribute of its model."""
    entries = {
        "feddet_format": _FORMAT,
        "classes": detector.architecture.classes,
        "image_size": detector.architecture.image_size,
        "pixel_range": pixel_range,
        "nms_iou": detector.nms_iou,
        "one_label": detector.one_label,
    }
    return {key: json.dumps(value) for key, value in entries.items()}


def _ultralytics_metadata(detector: Detector) -> dict[str, str]:
    """Ultralytics reads these as Python literals."""
    size = detector.architecture.image_size
    entries = {
        "task": "detect",
        "names": dict(enumerate(detector.architecture.classes)),
        "stride": STRIDE,
        "imgsz": [size, size],
        "batch": 1,
        # Earlier Ultralytics releases ignore `imgsz` if this is true, whatever the batch axis is.
        "args": {"dynamic": size == _ULTRALYTICS_DEFAULT_SIZE},
    }
    return {key: str(value) for key, value in entries.items()}


def _verify(detector: Detector, path: Path, images: Tensor) -> None:
    """The exporter can fix a size in the graph without saying so, so try another shape."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        [output] = session.run(None, {"images": images.numpy()})
    except Exception as error:  # onnxruntime's errors have no common base
        raise _export_error(error) from error
    # The check is loose, since near ties change the order and the last few of RT-DETR's queries.
    theirs, ours = np.sort(output[:, 4:], None), np.sort(detector.candidates(images)[1], None)
    if theirs.shape != ours.shape or not np.median(np.abs(theirs - ours)) < _TOLERANCE:
        raise _export_error("onnxruntime gives other confidences")


def _export_error(cause: object) -> FeddetError:
    reason = str(cause).strip().partition("\n")[0]
    return FeddetError(
        f"torch cannot express this model in ONNX ({reason:.200}); export with --format native"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns at length of its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
