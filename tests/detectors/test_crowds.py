"""Images with more objects than the usual caps on detections."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import feddet
from feddet.boxes import Annotations
from feddet.config.architecture import Architecture
from feddet.detectors.evaluation import score_detector
from feddet.detectors.interface import Detector
from feddet.inference.prediction import Predictor
from tests.detectors.small_models import save_transformers

CORNERS = 12.0 * np.indices((25, 20)).reshape(2, -1).T
BOXES = np.hstack([CORNERS, CORNERS + 8])
PIXELS = np.zeros((320, 320, 3), np.uint8)


class Perfect(Detector):
    nms_iou = 0.7
    loss = in_backbone = in_head = None

    def __init__(self):
        architecture = Architecture(family="none", classes=["cell"], image_size=320, layout={})
        super().__init__(architecture, torch.nn.Conv2d(1, 1, 1))

    def candidates(self, images):
        return torch.tensor(BOXES)[None].float(), torch.linspace(0.9, 0.5, 500)[None, :, None]


def test_a_perfect_detector_of_500_objects_scores_1_and_predicts_them_all():
    sample = SimpleNamespace(
        width=320, height=320, annotations=Annotations(BOXES, np.zeros(500, int))
    )
    images = SimpleNamespace(samples=[sample], pixels=[PIXELS])
    score, _ = score_detector(Perfect(), images, 0.25, in_detail=True)
    assert (score.map50_95, score.max_detections) == (1, 1000)
    frame = SimpleNamespace(pixels=PIXELS, index=0, name=None)
    assert len(Predictor(Perfect(), 0.25)(frame).objects) == 500


@pytest.mark.parametrize(("objects", "is_noted"), [(12, False), (13, True)])
def test_setting_up_says_when_images_hold_more_objects_than_queries(
    tmp_path, capsys, objects, is_noted
):
    save_transformers(tmp_path / "detr", "detr", ["cell"], num_queries=12)
    for folder in ("images", "labels"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for index in range(10):
        Image.new("L", (96, 96), 20 * index).save(tmp_path / f"data/images/{index}.png")
        lines = [f"0 {(n + 1) / 15} 0.5 0.05 0.2\n" for n in range(objects if index < 3 else 1)]
        (tmp_path / f"data/labels/{index}.txt").write_text("".join(lines))
    settings = {"model.name": str(tmp_path / "detr"), "train.image_size": 96}

    feddet.init(settings, tmp_path / "run", data=tmp_path / "data")

    said = capsys.readouterr().err
    assert ("has 12 queries" in said) == is_noted
    assert ("3 of the 10 images hold more (up to 13): use a YOLO" in said) == is_noted
