"""Sites that label only some of the classes."""

import numpy as np
import pytest
import torch
from PIL import Image

from feddet import FeddetError
from feddet.boxes import Annotations, Detections
from feddet.config.loading import validate
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_data
from feddet.data.sample import Sample, Share
from feddet.detectors.geometry import iou
from feddet.scoring.matching import match
from feddet.training import partial_labels
from feddet.training.batches import Batches
from tests.detectors import small_models
from tests.support.processes import TINY

SETTINGS = TINY | {"partition.scheme": "iid", "scoring.by": "sites", "data.generated_scenes": 60}


def share_of(labels):
    plan = plan_data(validate(SETTINGS | {"labels": labels}))
    return plan.shares["client-1"], plan.classes


def test_a_sites_other_boxes_are_dropped_and_its_scoring_ignores_those_classes():
    (whole, classes), (partial, _) = share_of({}), share_of({"client-1": ["truck"]})
    truck, cyclist = classes.index("Truck"), classes.index("Cyclist")

    assert partial.unlabelled == [cyclist]
    for before, after in zip(whole.train, partial.train, strict=True):
        trucks = before.annotations.boxes_xyxy[before.annotations.labels == truck]
        np.testing.assert_array_equal(after.annotations.boxes_xyxy, trucks)
    truths = [sample.annotations for sample in whole.holdout]
    perfect = [Detections(t.boxes_xyxy, t.labels, np.ones(len(t.labels))) for t in truths]
    matches = match([sample.annotations for sample in partial.holdout], perfect, len(classes))
    assert any(cyclist in truth.labels for truth in truths)
    assert not matches.false_positives.any()


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"client-9": ["Truck"]}, "no local client client-9"), ({"client-1": ["Truk"]}, "Truck")],
)
def test_a_wrong_client_or_class_is_named(labels, message):
    with pytest.raises(FeddetError, match=message):
        share_of(labels)


def test_crops_seek_out_the_labelled_objects():
    share, _ = share_of({"client-1": ["Truck"]})
    images = CachedImages(share.train, 256)
    config = validate(SETTINGS | {"train.augment.crop": 64, "train.batch_size": 200})

    batch = Batches(images, config, "client-1").make(0)

    assert len(images.with_objects) < 0.7 * len(images)
    assert sum(len(image.labels) > 0 for image in batch.annotations) > 0.75 * len(batch)


def test_pseudo_labels_are_due_three_times_even_for_a_site_that_misses_rounds():
    for rounds_taken, expected in [(range(1, 101), [31, 56, 81]), ([10, 40, 45, 99], [40, 99])]:
        found_in = [0]
        for number in rounds_taken:
            found_in += [number] * partial_labels.is_due(found_in[-1], number, 100)
        assert found_in[1:] == expected


def test_a_trained_model_gives_back_the_boxes_that_a_site_left_out(tmp_path):
    samples = []
    for index, (pixels, boxes, labels) in enumerate(small_models.scenes()):
        Image.fromarray(pixels).save(path := tmp_path / f"{index}.png")
        samples.append(Sample(path, *pixels.shape[1::-1], Annotations(boxes, labels)))
    partial = Share(samples, []).labelling_only([0], 2)
    images = CachedImages(partial.train, small_models.IMAGE_SIZE)

    rows = partial_labels.find(small_models.trained("yolov8n"), images, partial.unlabelled, 0.3)

    assert len(rows)
    for truth, own in zip(samples, partial_labels.added(images, rows).samples, strict=True):
        order = np.argsort(truth.annotations.labels, kind="stable")
        assert own.annotations.labels.tolist() == truth.annotations.labels[order].tolist()
        boxes = (own.annotations.boxes_xyxy, truth.annotations.boxes_xyxy[order])
        assert (iou(*(torch.tensor(each) for each in boxes)) > 0.6).all()
