"""A site with no labels: each round, the global model labels the images that the round draws."""

import logging
import os
import time
from dataclasses import replace

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.inbox import Inbox
from feddet.data.model_labels import Labelled, ModelLabels
from feddet.data.sample import Share
from feddet.data.site_range import SiteRange
from feddet.detectors.interface import Detector
from feddet.detectors.state import load_state
from feddet.errors import FeddetError
from feddet.federation.build import declarations
from feddet.federation.stage import Trait
from feddet.tensors.schema import Tensors
from feddet.training import pseudo_labels
from feddet.training.batches import Batches
from feddet.v1.federation_pb2 import UpdateHeader
from feddet.wire.home import Home
from feddet_client.labels.own_labels import Drawn
from feddet_client.state.store import ClientState

log = logging.getLogger(__name__)

_SHARE_SPENT_SAVING = 0.02
_BATCH_MULTIPLE = 4  # BatchNorm cannot train on one image, and each new size costs a GPU time


class SelfLabeller:
    has_state = True

    def __init__(
        self, home: Home, name: str, share: Share, fixed: CachedImages, config: Config
    ) -> None:
        """`fixed` are the site's images, unless it has an inbox."""
        self._path, self._name = home.labels_file, name
        self._inbox = share.inbox and Inbox(share.inbox, config, SiteRange(home.root, config))
        self._folder = os.fsencode(share.inbox or "")
        self._fixed = fixed
        self._latest: dict[tuple[bytes, int | None], Labelled] = {}
        self._save_after = 0.0
        try:
            self._remember(ModelLabels.read(self._path).images if self._path.exists() else [])
        except FeddetError as error:
            log.warning("%s, and will be made afresh", error)
        log.info("its labels are kept in %s", home.root, extra={"client": name})

    def draw(
        self, number: int, config: Config, detector: Detector, weights: Tensors, state: ClientState
    ) -> Drawn:
        teacher = pseudo_labels.followed(state.teacher, weights, number, config)
        state = replace(state, teacher=teacher)
        images = self._inbox.images() if self._inbox else self._fixed
        claims = UpdateHeader(examples=max(1, len(images)), confident=0)
        if not images:
            log.warning(
                "it has no image or video yet", extra={"round": number, "client": self._name}
            )
        if not images or not teacher:
            return None, claims, state

        drawn = images.subset(Batches(images, config, self._name).drawn_in(number))
        load_state(detector, teacher)
        labelled = pseudo_labels.label(detector, drawn, config.self_labelling, number)
        self._remember(labelled)
        if number == config.rounds or time.monotonic() > self._save_after:
            self._save(images, detector.architecture.classes)
        kept = pseudo_labels.trainable(drawn, labelled)
        where = {"round": number, "client": self._name}
        log.info("sure of a box in %d of %d images", len(kept), len(drawn), extra=where)
        if not kept:
            return None, claims, state

        claims.confident, batches = len(kept) / len(drawn), Batches(kept, config, self._name)
        if declarations(config).has(Trait.ONE_STEP):
            batches.per_step = len(kept) + -len(kept) % _BATCH_MULTIPLE
        return batches, claims, state

    def _remember(self, labelled: list[Labelled]) -> None:
        self._latest |= {(each.image, each.frame): each for each in labelled}

    def _save(self, images: CachedImages, classes: list[str]) -> None:
        started = time.monotonic()
        present = ((os.fsencode(sample.image), sample.frame) for sample in images.samples)
        self._latest = {key: self._latest[key] for key in present if key in self._latest}
        labelled = list(self._latest.values())
        ModelLabels(classes=classes, folder=self._folder, images=labelled).write(self._path)
        self._save_after = started + (time.monotonic() - started) / _SHARE_SPENT_SAVING
