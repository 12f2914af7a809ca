"""One client: its images, and its own certificate and channel."""

import threading

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.sample import Share
from feddet.data.site_range import SiteRange
from feddet.federation.build import declarations
from feddet.federation.stage import Trait
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.wire.connection import Connection
from feddet.wire.session import Session
from feddet_client.labels.own_labels import OwnLabels
from feddet_client.labels.self_labelling import SelfLabeller
from feddet_client.state.ledger import Ledger
from feddet_client.state.store import StateStore


class Site:
    def __init__(
        self,
        connection: Connection,
        share: Share,
        config: Config,
        news: threading.Event,
        device: str,
    ) -> None:
        self.connection, self.home, self.name = connection, connection.home, connection.name
        self.store, self.ledger = StateStore(self.home.state), Ledger(self.home, config)
        if connection.membership.invited and share.train and share.train[0].pixel_range:
            images = [sample.image for sample in (*share.train, *share.holdout)]
            share = share.with_pixel_range(SiteRange(self.home.root, config).of(images))
        train = CachedImages(share.train, config.train.image_size)
        self.holdout = CachedImages(share.holdout, config.train.image_size)
        self.examples, boxes = share.disclosed(config)
        self.labelled_samples = [] if share.labels_itself else share.train
        # A site with no box at all is there to teach what is background, so it masks nothing.
        counts = (boxes or share.class_boxes(config)) if config.strategy.mask_absent else []
        masked = [label for label, count in enumerate(counts) if any(counts) and not count]
        self.labels = (
            SelfLabeller(self.home, self.name, share, train, config)
            if share.labels_itself
            else OwnLabels(self.name, train, share.unlabelled, masked)
        )
        # The counts say something of a site, so they are disclosed only where they are needed.
        boxes = boxes if declarations(config).has(Trait.CLASS_COUNTS) else []
        hello = pb.Hello(examples=self.examples, class_boxes=boxes, device=device)
        self.session = Session(connection, hello, news)

    def pull(self, artifact: pb.Artifact.ValueType, round_number: int) -> Tensors:
        request = pb.PullRequest(artifact=artifact, round=round_number)
        return self.connection.pull(request, self.session.is_current)
