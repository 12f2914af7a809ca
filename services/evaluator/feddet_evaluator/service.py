"""Waits for rounds to score, until the run has finished."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from feddet.data.cache import CachedImages
from feddet.data.plan import plan_again
from feddet.detectors.member import join_run
from feddet.tensors.schema import Schema
from feddet.v1 import federation_pb2 as pb
from feddet.wire.attendance import Attendance
from feddet.wire.connection import Connection
from feddet.wire.home import Home
from feddet.wire.retries import Outdated
from feddet_evaluator.models import models_of
from feddet_evaluator.scorer import Scorer

log = logging.getLogger(__name__)


def serve(folder: Path, aggregator: str | None, data: Path | None, device: str | None) -> None:
    connection = Connection(Home(folder), aggregator)
    with suppress(Outdated):  # it has seen the run end before
        run = connection.describe_run()
        config = run.config.with_data(data)
        if config.scoring.by == "sites":
            log.info("the sites score this run, so there is nothing to do")
            return
        images = CachedImages(
            plan_again(config, run.data_sha256).validation, config.train.image_size
        )
        # The gate's scores decide the weights, so their last bits must not depend on the load.
        threads = config.train.threads or (1 if config.defence.gate else None)
        # The last GPU, since the clients start from the first.
        detector = join_run(connection, run, device or config.train.device, threads, -1)
        _attend(connection, Scorer(detector, images, config), run.tensors)
    log.info("the run is finished")


def _attend(connection: Connection, scorer: Scorer, schema: Schema) -> None:
    news = threading.Event()
    attendance = Attendance(connection, pb.Hello(), news)
    pull = partial(connection.pull, still_wanted=attendance.is_current)
    while not attendance.is_over:
        if task := attendance.take_task():
            with suppress(Outdated):
                scores = scorer.score(task.score, models_of(task.score, pull, schema))
                connection.call("SubmitScores", scores, attendance.is_current)
                message = "a trial has mAP50 %.3f" if task.score.trial else "mAP50 %.3f"
                log.info(message, scores.global_model.map50, extra={"round": scores.round})
        news.wait()
        news.clear()
