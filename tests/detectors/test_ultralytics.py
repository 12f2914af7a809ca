from pathlib import Path

import pytest
import torch

from feddet.detectors import catalogue, registry
from feddet.detectors.ultralytics.layout import published_layout
from feddet.errors import FeddetError
from tests.detectors.small_models import save_ultralytics, small_rtdetr

KNOWN = [f"thing {number}" for number in range(78)] + ["truck", "bus"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "best.pt"
    return str(path), save_ultralytics(path, "yolov8n.yaml", KNOWN)


def test_every_name_has_a_layout_of_its_own():
    layouts = {published_layout(name).model_dump_json() for name in catalogue.ULTRALYTICS}
    assert len(layouts) == len(catalogue.ULTRALYTICS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["yolov3-tinyu", "yolov5nu", "yolov8s", "yolov9t", "yolov10n", "yolo11n", "yolo12n"]
)
def test_each_series_predicts_as_the_librarys_own(name, tmp_path):
    theirs = save_ultralytics(tmp_path / "own.pt", f"{name.removesuffix('u')}.yaml", KNOWN)
    named = registry.create(name, "none", KNOWN, 64)
    named.network.load_state_dict(theirs.state_dict())
    loaded = registry.create(str(tmp_path / "own.pt"), "pretrained", KNOWN, 64)
    images = torch.rand(1, 3, 64, 96)
    for detector in (named, loaded):
        detector.network.eval()
        torch.testing.assert_close(detector.candidates(images)[1], theirs(images)[0][:, 4:].mT)


def test_class_rows_carry_over_by_name(checkpoint):
    path, theirs = checkpoint
    detector = registry.create("yolov8n", path, ["Bus", "Cyclist", "TRUCK"], 64)
    ours = registry.rebuild(detector.architecture).network.state_dict()
    assert ours["model.22.cv3.0.2.weight"].shape == (3, 80, 1, 1)  # not the 64 of a new head

    for name, tensor in detector.network.state_dict().items():
        expected = theirs.state_dict()[name]
        if tensor.shape != expected.shape:
            tensor, expected = tensor[[0, 2]], expected[[79, 78]]
        assert torch.equal(tensor, expected), name


def test_rtdetr_rows_carry_over_and_it_must_be_named(tmp_path):
    path = str(tmp_path / "rtdetr.pt")
    theirs = save_ultralytics(path, small_rtdetr(), ["a", "b", "c"]).model[-1]
    ours = registry.create("rtdetr-l", path, ["C"], 64).head
    assert torch.equal(ours.dec_score_head[1].weight, theirs.dec_score_head[1].weight[2:])
    with pytest.raises(FeddetError, match=r"set model\.name=rtdetr-l"):
        registry.create("yolov8n", path, ["C"], 64)


def test_a_checkpoint_that_does_not_fit_is_refused(checkpoint, tmp_path):
    path, model = checkpoint
    torch.save(model.state_dict(), tmp_path / "state.pt")
    save_ultralytics(tmp_path / "segment.pt", "yolov8n-seg.yaml", KNOWN)
    (tmp_path / "cut.pt").write_bytes(Path(path).read_bytes()[:100_000])
    (tmp_path / "empty.pt").touch()
    for name, message in {
        "state": "holds a whole YOLO model",
        "segment": "'Segment' is not allowed",
        "cut": "damaged",
        "empty": "damaged",
        "absent": "No such file",
    }.items():
        with pytest.raises(FeddetError, match=message):
            registry.create("yolov8n", str(tmp_path / f"{name}.pt"), ["a"], 64)


def test_what_a_pickle_names_is_never_called(checkpoint, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "called"), "w")

    torch.save({"model": checkpoint[1], "extra": Marker()}, tmp_path / "marked.pt")
    registry.create("yolov8n", str(tmp_path / "marked.pt"), ["a"], 64)
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"activation": "print('evaluated')"},
        {"backbone": [[-1, 1, "TorchVision", [512, "resnet18", "DEFAULT"]]]},
        {"backbone": [[-1, 1, "check_yaml", [8]]]},
        {"backbone": [[-1, 1, "Conv", ["d"]]]},
        {"backbone": [[-1, 10**9, "Conv", [8]]]},
        {"head": [[-1, 1, "Conv", [8]]]},
        {"changes": [{"path": "model.0.act", "kind": "DataParallel"}]},
        {"changes": [{"path": "model.0", "settings": {"_modules": None}}]},
        {"changes": [{"path": "model.0", "settings": {"name": "a file"}}]},
        {"changes": [{"path": "model.99.act", "kind": "ReLU"}]},
    ],
)
def test_a_layout_can_only_describe_a_detector(change):
    layout = published_layout("yolov8n").model_dump(mode="json") | change
    architecture = registry.Architecture(
        family="ultralytics", classes=["a"], image_size=64, layout=layout
    )
    with pytest.raises(FeddetError, match="not one that feddet builds"):
        registry.rebuild(architecture)
