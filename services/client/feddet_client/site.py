"""One client: its images, and its own certificate and channel."""

import threading

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.sample import Share
from feddet.data.site_range import SiteRange
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.wire.attendance import Attendance
from feddet.wire.connection import Connection
from feddet_client.ledger import Ledger
from feddet_client.self_labelling import SelfLabeller


class Site:
    def __init__(
        self,
        connection: Connection,
        share: Share,
        config: Config,
        news: threading.Event,
        device: str,
    ) -> None:
        self.home, self.name = connection.home, connection.name
        self.home.state.mkdir(exist_ok=True)
        self.ledger = Ledger(self.home, config)
        if connection.membership.invited and share.train and share.train[0].pixel_range:
            images = [sample.image for sample in (*share.train, *share.holdout)]
            share = share.with_pixel_range(SiteRange(self.home.root, config).of(images))
        self.images = CachedImages(share.train, config.train.image_size)
        self.labeller = (
            SelfLabeller(self.home, self.name, share, self.images, config)
            if share.labels_itself
            else None
        )
        self.unlabelled = share.unlabelled
        self.holdout = CachedImages(share.holdout, config.train.image_size)
        class_boxes = share.class_boxes(config)
        # A site with no box at all is there to teach what is background.
        masks = config.strategy.mask_absent and any(class_boxes)
        self.absent = [label for label, count in enumerate(class_boxes) if masks and not count]
        # The counts say something of a site, so they are disclosed only where they are needed.
        examples, boxes = share.disclosed(config)
        hello = pb.Hello(examples=examples, class_boxes=boxes if config.needs_class_counts else [])
        hello.device = device
        self.attendance = Attendance(connection, hello, news)

    def pull(self, artifact: pb.Artifact.ValueType, round_number: int) -> Tensors:
        request = pb.PullRequest(artifact=artifact, round=round_number)
        return self.attendance.connection.pull(request, self.attendance.is_current)
