"""A site's answer to a scoring task: counts on its hold-out, and never its detections."""

from feddet.data.cache import CachedImages
from feddet.detectors.evaluation import evaluate
from feddet.detectors.interface import Detector
from feddet.scoring.confusion import confusions
from feddet.scoring.counts import MatchCounts
from feddet.scoring.precision import candidates
from feddet.v1 import federation_pb2 as pb
from feddet.wire.scores import confusion_to_message, counts_to_message
from feddet.wire.transport import MAX_MESSAGE_BYTES


def counts_request(
    task: pb.ScoreTask, detector: Detector, holdout: CachedImages, confidence: float | None
) -> pb.SubmitCountsRequest:
    """The pooled score's confidence is not known yet, so there is a matrix for each candidate."""
    matches, found = evaluate(detector, holdout)
    counts = counts_to_message(MatchCounts.of(matches, confidence))
    request = pb.SubmitCountsRequest(round=task.round, counts=counts)
    if task.with_confusion:
        truths, levels = [s.annotations for s in holdout.samples], candidates(confidence)[::-1]
        matrices = confusions(truths, found, len(detector.architecture.classes), levels)
        for level, matrix in zip(levels, matrices, strict=True):
            request.confusions.add(confidence=level, confusion=confusion_to_message(matrix))
        while request.ByteSize() > MAX_MESSAGE_BYTES:
            request.confusions.pop()  # the lowest confidence, whose matrix is the fullest
    return request
