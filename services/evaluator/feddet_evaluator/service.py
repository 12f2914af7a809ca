"""Waits for rounds to score, until the run has finished."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from feddet.data.cache import CachedImages
from feddet.data.plan import plan_again
from feddet.detectors.member import join_run
from feddet.federation.build import build, validation_gate
from feddet.federation.codecs.base import Codec
from feddet.v1 import federation_pb2 as pb
from feddet.wire.connection import Connection
from feddet.wire.home import Home
from feddet.wire.retries import Outdated
from feddet.wire.session import Session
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
        threads = config.train.threads or (1 if validation_gate(config) else None)
        # The last GPU, since the clients start from the first.
        detector = join_run(connection, run, device or config.train.device, threads, -1)
        _attend(connection, Scorer(detector, images, config), build(config, run.tensors).codec)
    log.info("the run is finished")


def _attend(connection: Connection, scorer: Scorer, codec: Codec) -> None:
    news = threading.Event()
    session = Session(connection, pb.Hello(), news)
    pull = partial(connection.pull, still_wanted=session.is_current)
    while not session.is_over:
        if task := session.take_task():
            with suppress(Outdated):
                scores = scorer.score(task.score, models_of(task.score, pull, codec))
                connection.call("SubmitScores", scores, session.is_current)
                message = "a trial has mAP50 %.3f" if task.score.trial else "mAP50 %.3f"
                log.info(message, scores.global_model.map50, extra={"round": scores.round})
        news.wait()
        news.clear()
