"""The boxes that a site trains on, and the classes that its loss leaves out."""

import logging
from functools import lru_cache

import numpy as np

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.tensors.schema import Tensors
from feddet.training import stand_ins
from feddet.training.batches import Batches
from feddet.training.private import Lots
from feddet_client.site import Site

log = logging.getLogger(__name__)


def current_stand_ins(
    site: Site, config: Config, number: int, detector: Detector, weights: Tensors, before: Tensors
) -> Tensors:
    """Those of the site's last round, or new ones from `weights` if they are due."""
    confidence = config.train.stand_in_confidence
    if before.get("images") != len(site.images):  # none yet, or the site's data has changed
        before = {}
    is_due = stand_ins.is_due(int(before.get("round", 0)), number, config.rounds)
    # Whether a class has enough of them turns on every image, which privacy per image forbids.
    if not site.unlabelled or confidence is None or not is_due or config.privacy.is_per_image:
        return before
    load_state(detector, weights)
    boxes = stand_ins.find(detector, site.images, site.unlabelled, confidence)
    log.info(
        "%d model-labelled boxes stand in", len(boxes), extra={"round": number, "client": site.name}
    )
    return {"boxes": boxes, "images": np.array(len(site.images)), "round": np.array(number)}


def batches_of(site: Site, config: Config, found: Tensors) -> Batches | Lots:
    """A class that the site does not label stays out of its loss until it has stand-ins."""
    images, left_out = site.images, {*site.unlabelled, *site.absent}
    if config.privacy.is_per_image:
        return Lots(images, config, site.unlabelled)
    if found:
        images = _with_stand_ins(images, found["boxes"].tobytes())
        left_out -= set(found["boxes"][:, 1].astype(int).tolist())
    return Batches(images, config, site.name, sorted(left_out))


@lru_cache(maxsize=16)  # they change three times in a run, and a round may be one step
def _with_stand_ins(images: CachedImages, boxes: bytes) -> CachedImages:
    return stand_ins.added(images, np.frombuffer(boxes, np.float32).reshape(-1, 6))
