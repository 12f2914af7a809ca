"""The run's detector, as a client or the evaluator builds it."""

import logging

import cv2

from feddet.detectors import threads
from feddet.detectors.device import pick_device, place, placement
from feddet.detectors.interface import Detector
from feddet.detectors.stored import assemble
from feddet.machine import keep_freed_memory
from feddet.runs.manifest import RunDescription
from feddet.v1 import federation_pb2 as pb
from feddet.wire.connection import Connection

log = logging.getLogger(__name__)


def join_run(
    connection: Connection, run: RunDescription, device: str, thread_count: int | None, replica: int
) -> Detector:
    """Build the run's detector with its fixed tensors. The trained ones come with each task.

    With no `thread_count`, the threads follow the machine's load.
    """
    chosen = pick_device(device, replica)
    if thread_count:
        threads.fix(thread_count)
    cv2.setNumThreads(0)
    keep_freed_memory()
    fixed = connection.pull(pb.PullRequest(artifact=pb.ARTIFACT_FIXED), connection.is_run_open)
    with threads.following_load():
        detector = assemble(run, fixed)
        place(detector, chosen, run.config.train.precision)
    log.info("running %s", placement(detector))
    return detector
