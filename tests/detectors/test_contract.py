"""What every detector must do."""

import copy

import numpy as np
import pytest
import torch

from feddet.config.architecture import Architecture
from feddet.data.fitting import fit
from feddet.detectors import registry
from feddet.detectors.geometry import iou
from feddet.detectors.inference import find_objects
from feddet.detectors.interface import Targets
from feddet.detectors.masking import ClassMask
from feddet.detectors.reclassing import reclassed
from feddet.detectors.state import load_state, read_state, schema_of
from feddet.tensors import files
from feddet.tensors.schema import Kind
from tests.detectors import small_models
from tests.detectors.small_models import IMAGE_SIZE, batch, scenes

QUICK = ("yolov8n", "yolov7-tiny", "detr")


@pytest.fixture(
    params=[
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow)
        for name in small_models.RECIPES
    ]
)
def detector(request):
    return small_models.trained(request.param)


def found_in_scenes(detector, min_confidence):
    images = [pixels for pixels, _, _ in scenes()]
    sizes = [pixels.shape[1::-1] for pixels in images]
    return find_objects(detector, [fit(x, IMAGE_SIZE) for x in images], sizes, min_confidence)


def assert_finds_the_objects(detector):
    for found, (_, boxes, labels) in zip(found_in_scenes(detector, 0.001), scenes(), strict=True):
        count = len(labels)
        assert count or (found.confidences < 0.3).all()
        assert (found.confidences[:count] > 0.3).all()
        assert sorted(found.labels[:count]) == sorted(labels)
        for box, label in zip(found.boxes_xyxy[:count], found.labels, strict=False):
            assert iou(torch.tensor(box), torch.tensor(boxes[labels == label])) > 0.6


def test_overfits_and_maps_boxes_back_to_the_original_pixels(detector):
    assert_finds_the_objects(detector)


def test_a_detector_without_suppression_states_its_queries(detector):
    detector.network.eval()
    boxes_xyxy, _ = detector.candidates(torch.zeros(1, 3, 320, 320))
    assert detector.queries == (None if detector.nms_iou else boxes_xyxy.shape[1])


def test_finds_the_same_in_mixed_precision_and_when_deployed(detector):
    deployed = detector.deployed()
    assert_finds_the_objects(deployed)
    deployed.precision = torch.bfloat16
    assert_finds_the_objects(deployed)


def test_a_class_that_is_left_out_is_not_taught_as_background(detector):
    detector = copy.deepcopy(detector)
    images, targets = batch(scenes())
    own = targets.labels == 0
    targets = Targets(targets.image_index[own], targets.labels[own], targets.boxes_xyxy[own])
    outputs = []
    for layer in detector.class_layers():
        layer.register_forward_hook(lambda layer, _, out: outputs.append((layer, out)))
    mask = ClassMask(detector)
    detector.network.train()

    def gradient_of_its_logits(left_out):
        outputs.clear()
        with mask.leaving_out(left_out):
            loss = sum(detector.loss(images, targets, 0.5).values())
            used = [(layer, out) for layer, out in outputs if out.requires_grad]
            gradients = torch.autograd.grad(loss, [out for _, out in used], allow_unused=True)
        return torch.cat([
            gradient.movedim(-1 if isinstance(layer, torch.nn.Linear) else 1, -1).flatten(0, -2)
            for (layer, _), gradient in zip(used, gradients, strict=True)
            if gradient is not None
        ])  # fmt: skip

    whole, masked = gradient_of_its_logits([]), gradient_of_its_logits([1])

    assert whole[:, 1].max() > 0  # the unlabelled objects teach it that they are background
    assert masked[:, 0].any()
    if masked.shape[1] == 2:
        assert not masked[:, 1].any()
    else:  # a softmax: it shares the gradient of "no object", by its chance
        assert (masked[:, 1] * masked[:, 2] >= 0).all()


def test_survives_a_save_and_load_unchanged(detector, tmp_path):
    files.save(tmp_path / "weights", read_state(detector, schema_of(detector).root))
    twin = registry.rebuild(
        Architecture.model_validate_json(detector.architecture.model_dump_json())
    )
    twin.network.to(memory_format=torch.channels_last)
    load_state(twin, dict(files.TensorFile(tmp_path / "weights")))

    assert schema_of(twin) == schema_of(detector)
    for ours, theirs in zip(found_in_scenes(detector, 0), found_in_scenes(twin, 0), strict=True):
        np.testing.assert_array_equal(ours.boxes_xyxy, theirs.boxes_xyxy)
        np.testing.assert_array_equal(ours.confidences, theirs.confidences)


def test_detecting_and_deploying_leave_the_network_as_it_was(detector):
    before = copy.deepcopy(detector.network.state_dict())
    detector.deployed()
    for found in found_in_scenes(detector, 0):
        assert 0 < len(found.labels) <= 300
        assert (np.diff(found.confidences) <= 0).all()
    torch.testing.assert_close(detector.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("chosen", [slice(3, 4), slice(2, 4)], ids=["no objects", "some"])
def test_trains_in_mixed_precision_after_inference(detector, chosen):
    detector = copy.deepcopy(detector)
    detector.precision = torch.bfloat16
    images, targets = batch(list(scenes())[chosen])
    with torch.inference_mode():
        boxes, scores = detector.candidates(images)
    assert boxes.dtype == scores.dtype == torch.float32

    detector.network.train().zero_grad()
    losses = detector.loss(images, targets, 0.5)
    assert {(loss.dtype, loss.shape) for loss in losses.values()} == {(torch.float32, ())}
    sum(losses.values()).backward()
    gradients = [p.grad for p in detector.network.parameters() if p.grad is not None]
    assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf


def test_the_loss_is_a_mean_over_images(detector):
    torch.manual_seed(0)
    detector = copy.deepcopy(detector)
    detector.network.train()
    some = list(scenes())[:3]
    once, thrice = (sum(detector.loss(*batch(some * n), 0.5).values()).item() for n in (1, 3))
    assert thrice == pytest.approx(once, rel=0.4)  # denoising queries are random


def test_freezing_trains_nested_parts(detector):
    head, neck_and_head, everything = (
        set(schema_of(detector, freeze).shapes(Kind.PARAMETER))
        for freeze in ("all-but-head", "backbone", "none")
    )
    assert set() < head < neck_and_head < everything

    more_classes = detector.architecture.model_copy(update={"classes": ["a", "b", "c"]})
    ours, theirs = (schema_of(d).shapes(*Kind) for d in (detector, registry.rebuild(more_classes)))
    assert set() < {name for name in ours if ours[name] != theirs[name]} <= head


@torch.no_grad()
def test_classes_can_be_added_dropped_and_reordered(detector):
    images, _ = batch(scenes())
    boxes_xyxy, scores = detector.deployed().candidates(images)
    for classes in (["green", "red"], ["new", "Green", "other", "red"], ["green"]):
        twin = reclassed(detector, classes)
        assert twin.architecture.classes == classes
        own_boxes, own = twin.deployed().candidates(images)
        green = own[..., [name.lower() for name in classes].index("green")]
        # A DETR's classes bear on each other: through a softmax, or in its choice of queries.
        if len(classes) == 2 or not detector.queries:
            torch.testing.assert_close(own_boxes, boxes_xyxy, atol=0.01, rtol=0)
            torch.testing.assert_close(green, scores[..., 1], atol=1e-4, rtol=0)
        assert (green.amax(1)[1:3] > 0.3).all()
        assert "new" not in classes or own[..., 0].max() < 0.3
