"""Scores one round's global model, and each client's own where that is asked for."""

from collections.abc import Iterable

import numpy as np

from feddet.boxes import Detections, Ints
from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.images import load_image
from feddet.detectors import threads
from feddet.detectors.evaluation import score_detector
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.report.scene import View, pick_scene, scene_png
from feddet.scoring.matching import match
from feddet.scoring.score import Score
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.wire.scores import score_to_message
from feddet.wire.transport import MAX_MESSAGE_BYTES

# Of all models' curves and confusion matrices, which the aggregator keeps in one row.
MAX_DETAIL_BYTES = 2 << 20


class Scorer:
    def __init__(self, detector: Detector, images: CachedImages, config: Config) -> None:
        self._detector, self._images = detector, images
        self._classes = detector.architecture.classes
        self._confidence = config.scoring.confidence
        self._scene = pick_scene(images.samples)

    @threads.following_load()
    def score(
        self, task: pb.ScoreTask, models: Iterable[tuple[str | None, Tensors]]
    ) -> pb.SubmitScoresRequest:
        request, views = pb.SubmitScoresRequest(round=task.round, trial=task.trial), {}
        for client, weights in models:
            # A lone client's model is the global one.
            if client is None or len(task.clients) > 1:
                load_state(self._detector, weights)
                score, found = score_detector(
                    self._detector, self._images, self._confidence, in_detail=task.draw_scene
                )
                message = score_to_message(score)
                views[f"{client} client" if client else "global model"] = View(
                    found[self._scene], score.confidence
                )
            (request.client_models[client] if client else request.global_model).CopyFrom(message)

        for client, view in task.views.items():
            seen = self._in_view(found, np.array(view.labels))
            request.client_models[client].CopyFrom(score_to_message(seen))
        if task.draw_scene:
            scene = self._images.samples[self._scene]
            request.scene_png = scene_png(
                load_image(scene.image, scene.pixel_range), scene.annotations, views, self._classes
            )
            trim_details(request)
        return request

    def _in_view(self, found: list[Detections], labels: Ints) -> Score:
        truths = [sample.annotations.ignoring_all_but(labels) for sample in self._images.samples]
        return match(truths, found, len(self._classes)).score(self._classes, self._confidence)


def trim_details(request: pb.SubmitScoresRequest) -> None:
    """Drop curves and confusion matrices until the rest fit. The global model's go last."""
    clients = [request.client_models[name] for name in sorted(request.client_models)]
    details = [
        (score, field, getattr(score, field).ByteSize())
        for score in (request.global_model, *clients)
        for field in ("curves", "confusion")
    ]
    total = sum(size for *_, size in details)
    excess = max(total - MAX_DETAIL_BYTES, request.ByteSize() - MAX_MESSAGE_BYTES)
    while excess > 0 and details:
        score, field, size = details.pop()
        score.ClearField(field)  # type: ignore[arg-type]
        excess -= size
