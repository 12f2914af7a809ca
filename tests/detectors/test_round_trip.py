"""The last clause of the contract, through the real services."""

import pytest
import torch

import feddet
from feddet.detectors.stored import load_detector
from tests.detectors.small_models import (
    CLASSES,
    IMAGE_SIZE,
    batch,
    save_scenes,
    save_yolov7,
    scenes,
    trained,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "strategy", "freeze"),
    [
        ("yolo26n", "fedprox", "backbone"),
        ("yolov7-tiny", "scaffold", "none"),
        ("rtdetr-l", "fedavg", "none"),
        ("detr", "fedprox", "all-but-head"),
        ("d_fine", "scaffold", "none"),
    ],
)
def test_scores_the_same_after_a_round_of_no_learning(name, strategy, freeze, data, tmp_path):
    detector = trained(name)
    weights = tmp_path / "weights.pt"
    if name == "yolov7-tiny":
        anchors = torch.tensor(detector.architecture.layout["anchors_wh"])
        save_yolov7(weights, detector.network, CLASSES, anchors)
    elif detector.architecture.family == "transformers":
        detector.save_native(weights := tmp_path / "weights")
        name = str(weights)
    else:
        detector.save_native(weights)
    config = {
        "rounds": 1,
        "model": {"name": name, "weights": str(weights), "freeze": freeze},
        "strategy": {"name": strategy},
        "train": {
            "image_size": IMAGE_SIZE,
            "batch_size": 2,
            "lr": 1e-12,
            "freeze_batchnorm_from": 1,
            "precision": "float32",
        },
    }
    results = feddet.run(config, tmp_path / "run", data=data, processes=1, quiet=True)

    assert results.initial.map50 == 1
    assert results.rounds[0].score.map50_95 == results.initial.map50_95
    images, _ = batch(scenes())
    with torch.no_grad():
        after = load_detector(tmp_path / "run", 1).detect(images, 0.3)
        torch.testing.assert_close(after, detector.detect(images, 0.3), rtol=1e-3, atol=1e-3)
