"""`feddet predict` and `feddet export` on a run directory."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import typer
from PIL import Image
from safetensors import safe_open
from typer.testing import CliRunner

import feddet
from feddet import FeddetError
from feddet.cli import models
from feddet.detectors import registry
from feddet.detectors.device import pick_device
from feddet.detectors.geometry import iou
from feddet.inference.results import Prediction
from tests.data.deep import save
from tests.detectors.small_models import CLASSES, IMAGE_SIZE, scenes, trained


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("use")
    trained("yolov8n").save_native(folder / "mine.pt")
    config = {
        "classes": CLASSES,
        "model": {"weights": str(folder / "mine.pt")},
        "data": {"pixel_range": [8000, 8256]},
        "partition": {"clients": 0},
        "train": {"image_size": IMAGE_SIZE},
    }
    return feddet.init(config, folder / "signs", quiet=True)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(models.predict)
    app.command()(models.export)
    return lambda *words: CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout


def test_predict_prints_json_and_never_reuses_a_folder(run, command):
    pixels, [box], _ = next(scenes())
    Image.fromarray(pixels).save("scene.png")
    first = json.loads(command("predict", run, "scene.png", "--json"))
    [found] = first["frames"][0]["objects"]
    assert found["name"] == "red"
    assert iou(torch.tensor(found["box_xyxy"]), torch.tensor(box)) > 0.8
    assert Path("predictions/images/scene.png.jpg").exists()

    Path("gt.txt").write_text("1,1,20,25,80,80\n")
    second = command("predict", run, "scene.png", "--labels", "gt.txt", "--no-draw")
    assert "Switches  0, with 1 of 1 labelled boxes matched" in second
    assert [path.name for path in Path("predictions-2").iterdir()] == ["detections.jsonl"]


def test_predict_maps_deep_images_by_the_runs_range_or_the_one_given(run, command):
    pixels, *_ = next(scenes())
    expected = feddet.predict(run, pixels, round=0).frames[0].objects
    assert expected
    assert feddet.predict(run, pixels + np.uint16(8000)).frames[0].objects == expected
    save(Path("deep.tif"), pixels * np.uint16(16))
    printed = command("predict", run, "deep.tif", "--pixel-range", 0, 4096, "--json")
    assert Prediction.model_validate_json(printed).frames[0].objects == expected


@pytest.mark.parametrize("format", ["safetensors", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_carries_the_pixel_range(run, tmp_path, format):
    path = feddet.export(run, format, tmp_path / f"model.{format}")
    if format == "onnx":
        metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    else:
        metadata = safe_open(path, "np").metadata()
    assert json.loads(metadata["pixel_range"]) == [8000, 8256]


def test_an_export_is_named_after_its_run_and_can_start_another(run, command):
    assert json.loads(command("export", run, "--json"))["path"] == "signs-model.pt"
    again = registry.create("signs-model.pt", "pretrained", CLASSES, IMAGE_SIZE)
    expected = trained("yolov8n").network.state_dict()
    torch.testing.assert_close(again.network.state_dict(), expected, rtol=0, atol=0)


def test_a_device_that_is_not_offered_is_refused_and_not_taken_for_auto():
    with pytest.raises(FeddetError, match="not cuda:1"):
        pick_device("cuda:1")
