"""A site's own boxes, with pseudo-labels for any classes that it does not label."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.federation import build
from feddet.tensors.schema import Tensors
from feddet.training import partial_labels
from feddet.training.batches import Batches
from feddet.training.private import Lots
from feddet.v1.federation_pb2 import UpdateHeader
from feddet_client.state.store import ClientState

log = logging.getLogger(__name__)

# A round's batches, if there is anything to train on; what the site claims; and its next state.
Drawn = tuple[Batches | Lots | None, UpdateHeader, ClientState]


class OwnLabels:
    def __init__(
        self, name: str, images: CachedImages, unlabelled: Sequence[int], masked: Sequence[int]
    ) -> None:
        """The loss leaves out the `masked` classes, and the `unlabelled` until they have boxes."""
        self._name, self._images, self._unlabelled, self._masked = name, images, unlabelled, masked
        self.has_state = bool(unlabelled)
        self._completed = b"", images  # the boxes change three times in a run, so this is kept

    def draw(
        self, number: int, config: Config, detector: Detector, weights: Tensors, state: ClientState
    ) -> Drawn:
        images, claims = self._images, UpdateHeader(examples=len(self._images))
        # Whether a class has enough pseudo-labels depends on every image, which DP-SGD forbids.
        if dp_sgd := build.dp_sgd(config):
            return Lots(images, config, dp_sgd, self._unlabelled), claims, state
        found = self._pseudo_labels(number, config, detector, weights, state.pseudo_labels)
        left_out = {*self._unlabelled, *self._masked}
        if found:
            if self._completed[0] != (boxes := found["boxes"]).tobytes():
                self._completed = boxes.tobytes(), partial_labels.added(images, boxes)
            images, left_out = self._completed[1], left_out - set(boxes[:, 1].astype(int).tolist())
        batches = Batches(images, config, self._name, sorted(left_out))
        return batches, claims, replace(state, pseudo_labels=found)

    def _pseudo_labels(
        self, number: int, config: Config, detector: Detector, weights: Tensors, before: Tensors
    ) -> Tensors:
        """Those of the site's last round, or new ones from `weights` if they are due."""
        confidence = config.train.stand_in_confidence
        if before.get("images") != len(self._images):  # none yet, or the site's data has changed
            before = {}
        is_due = partial_labels.is_due(int(before.get("round", 0)), number, config.rounds)
        if not self._unlabelled or confidence is None or not is_due:
            return before
        load_state(detector, weights)
        boxes = partial_labels.find(detector, self._images, self._unlabelled, confidence)
        where = {"round": number, "client": self._name}
        log.info("%d model-labelled boxes stand in", len(boxes), extra=where)
        return {"boxes": boxes, "images": np.array(len(self._images)), "round": np.array(number)}
