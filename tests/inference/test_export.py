"""The model's own library and onnxruntime give the boxes that feddet gives."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from feddet.config.architecture import Architecture
from feddet.data.fitting import PAD_GREY
from feddet.data.sources import Frame
from feddet.detectors import registry
from feddet.detectors.geometry import to_xyxy
from feddet.detectors.selection import select
from feddet.detectors.ultralytics.library import contained
from feddet.errors import FeddetError
from feddet.exporting import api as exporting
from feddet.inference.prediction import Predictor
from tests.detectors.small_models import (
    CLASSES,
    IMAGE_SIZE,
    network_input,
    save_scenes,
    scenes,
    trained,
)

CONFIDENCE = 0.25


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Exports a model by its name, in place of a run's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exporting, "load_detector", lambda run, _: trained(run.name))
    monkeypatch.setattr(exporting, "recorded_range", lambda run: None)
    monkeypatch.setattr(exporting, "_ready_for_training", lambda detector, run: None)
    return exporting.export


def images():
    return [network_input(pixels) for pixels, _, _ in scenes()]


def assert_same_as_feddet(name, pixels, rows, one_label=False):
    height, width = pixels.shape[:2]
    detector = trained(name).deployed()
    detector.one_label |= one_label
    ours = Predictor(detector, CONFIDENCE)(Frame(0, None, pixels)).objects
    expected = np.reshape([[*o.box_xyxy, o.confidence, o.label] for o in ours], (-1, 6))
    rows = np.reshape(np.asarray(rows), (-1, 6))
    rows = rows[np.argsort(-rows[:, 4])]
    np.testing.assert_allclose(rows[:, :4].clip(0, [width, height] * 2), expected[:, :4], atol=0.02)
    np.testing.assert_allclose(rows[:, 4:], expected[:, 4:], atol=0.001)
    return len(rows)


@pytest.mark.parametrize("name", ["yolov8n", *slow("yolo26n", "rtdetr-l")])
def test_ultralytics_gives_the_same_boxes(name, export):
    with contained():
        from ultralytics import YOLO

        model = YOLO(export(name, "native"))
        assert model.names == dict(enumerate(CLASSES))
        # Its RT-DETR stretches an image to a square unless it is given the shape.
        shape = {"imgsz": (64, 96)} if name == "rtdetr-l" else {}
        results = [
            model(x[..., ::-1], conf=CONFIDENCE, verbose=False, **shape)[0] for x in images()
        ]
    rows = [result.boxes.data.numpy() for result in results]
    assert sum(map(assert_same_as_feddet, [name] * 4, images(), rows)) >= 4


@pytest.mark.parametrize("name", ["detr", *slow("rt_detr", "rt_detr_v2", "d_fine")])
def test_transformers_gives_the_same_boxes(name, export):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    folder = export(name, "native")
    model, report = AutoModelForObjectDetection.from_pretrained(folder, output_loading_info=True)
    processor = AutoImageProcessor.from_pretrained(folder)
    assert not report["missing_keys"]
    assert model.config.id2label == dict(enumerate(CLASSES))
    count = 0
    for pixels in images():
        shape = {} if name == "detr" else {"size": {"height": 64, "width": 96}}
        with torch.no_grad():
            outputs = model(**processor(pixels, return_tensors="pt", **shape))
        [found] = processor.post_process_object_detection(outputs, CONFIDENCE, [pixels.shape[:2]])
        rows = torch.column_stack([found["boxes"], found["scores"], found["labels"]])
        count += assert_same_as_feddet(name, pixels, rows.numpy())
    assert count >= 4


@pytest.mark.parametrize(
    "name", slow("yolov8n", "yolo26n", "yolov7-tiny", "rtdetr-l", "detr", "rt_detr_v2", "d_fine")
)
def test_onnx_gives_the_same_boxes_in_onnxruntime_and_ultralytics(name, export, monkeypatch):
    if name == "rtdetr-l":
        # Its border cells tie exactly, and each runtime may pick any of them for the last queries.
        monkeypatch.setattr(trained(name).head, "num_queries", 300)
    path = export(name, "onnx")
    session = onnxruntime.InferenceSession(path)
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == CLASSES
    nms_iou = json.loads(about["nms_iou"])
    inputs = np.stack(images()).transpose(0, 3, 1, 2).astype(np.float32) / 255
    outputs = [session.run(None, {"images": part})[0] for part in (inputs[:1], inputs[1:])]
    boxes_cxcywh, scores = torch.tensor(np.concatenate(outputs)).mT.tensor_split([4], -1)
    if json.loads(about["one_label"]):
        scores = scores * (scores == scores.amax(-1, keepdim=True))
    rows = select(to_xyxy(boxes_cxcywh), scores, CONFIDENCE, nms_iou)
    assert sum(map(assert_same_as_feddet, [name] * 4, images(), rows)) >= 4

    # It is not told the image size, which is not its default one.
    squares = [np.pad(x, [(0, 32), (0, 0), (0, 0)], constant_values=PAD_GREY) for x in images()]
    with contained():
        from ultralytics import RTDETR, YOLO

        bgr = [x[..., ::-1] for x in squares]
        results = YOLO(path)(bgr, conf=CONFIDENCE, iou=nms_iou or 1.0, verbose=False)
        with pytest.raises(RuntimeError, match="split"):  # it would stretch the images
            RTDETR(path)(bgr, verbose=False)
    assert results[0].names == dict(enumerate(CLASSES))
    rows = [result.boxes.data.numpy() for result in results]
    assert sum(map(assert_same_as_feddet, [name] * 4, squares, rows, [True] * 4)) >= 2


@pytest.mark.slow
def test_ultralytics_validates_an_onnx_of_its_default_size_as_it_does_the_native_file(
    export, tmp_path, monkeypatch
):
    detector, names = trained("yolov8n"), ['it\'s "red"', "gr\u00fcn \U0001f7e2"]
    changes = {"image_size": 640, "classes": names}
    monkeypatch.setattr(detector, "architecture", detector.architecture.model_copy(update=changes))
    data = save_scenes(tmp_path / "scenes") / "data.yaml"
    with contained():
        from ultralytics import YOLO

        # The library fetches a font for its plots.
        monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)
        models = [YOLO(export("yolov8n", format)) for format in ("onnx", "native")]
        settings = {"imgsz": IMAGE_SIZE, "batch": 3, "plots": False, "project": tmp_path}
        onnx, native = (model.val(data=data, **settings).box for model in models)
        assert models[0].names == dict(enumerate(names))
        results = models[0]([x[..., ::-1] for x in images()], imgsz=IMAGE_SIZE, conf=CONFIDENCE)
    assert onnx.map == pytest.approx(native.map, abs=1e-4)
    assert onnx.map50 > 0.3
    monkeypatch.undo()
    rows = [result.boxes.data.numpy() for result in results]
    assert sum(map(assert_same_as_feddet, ["yolov8n"] * 4, images(), rows)) >= 4


@pytest.mark.parametrize("name", ["yolov7-tiny", *slow("d_fine")])
def test_safetensors_holds_the_whole_model(name, export):
    path = export(name, "safetensors")
    with safe_open(path, "pt") as file:
        about = file.metadata()
    assert json.loads(about["classes"]) == CLASSES
    network = registry.rebuild(Architecture.model_validate_json(about["architecture"])).network
    network.load_state_dict(safetensors.torch.load_file(path))
    expected = trained(name).network.state_dict()
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)


def test_refusals_leave_the_folder_as_it_was(export, tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    for arguments, message in {
        ("onnx", "mine.onnx"): "exists",
        ("onnx", "model.pt"): r"must end in \.onnx",
        ("onyx",): "did you mean onnx",
        ("native",): "no library of their own",
        ("safetensors", "mine.onnx/model.safetensors"): "cannot write",
    }.items():
        with pytest.raises(FeddetError, match=message):
            export("yolov7-tiny", *arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
