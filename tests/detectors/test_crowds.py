"""Images with more objects than the usual caps on detections."""

from types import SimpleNamespace

import numpy as np
import torch

from feddet.boxes import Annotations
from feddet.config.architecture import Architecture
from feddet.detectors.evaluation import score_detector
from feddet.detectors.interface import Detector
from feddet.inference.prediction import Predictor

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
