"""A checkpoint loads as the network that was pickled, wherever it is built."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from feddet.config.architecture import Architecture
from feddet.detectors import registry
from feddet.detectors.geometry import to_cxcywh
from feddet.detectors.state import check_schema, load_state, read_state, schema_of
from feddet.detectors.ultralytics.layout import published_layout
from feddet.detectors.ultralytics.library import contained, modules, tasks
from feddet.errors import FeddetError
from feddet.tensors.schema import Kind
from tests.detectors import releases
from tests.detectors.releases import NAMES, enliven, images, outputs
from tests.detectors.small_models import batch, scenes, small_rtdetr


def assert_close(found, expected):
    for name, tensor in expected.items():
        assert (found[name] - tensor).abs().max() < 5e-4 * tensor.abs().max(), name


def assert_loads_as(path, expected, folder):
    """On the aggregator, at a site, for prediction, in Ultralytics, and as weights again."""
    name = "rtdetr-l" if "queries" in expected else "yolov8n"
    first = registry.create(name, str(path), NAMES, 128)
    site = registry.rebuild(Architecture.model_validate_json(first.architecture.model_dump_json()))
    check_schema(site, schema := schema_of(first))
    load_state(site, read_state(first, schema.shapes(*Kind)))
    site.save_native(folder / "exported.pt")
    with contained():
        exported, _ = tasks.load_checkpoint(folder / "exported.pt")
    again = registry.create(name, str(folder / "exported.pt"), NAMES, 128)
    for network in (first.network, site.network, exported, again.network):
        assert_close(outputs(network), expected)
    boxes_xyxy, scores = site.deployed().candidates(images())
    if "decoded" in expected:
        found = {"boxes": to_cxcywh(boxes_xyxy), "scores": scores}
        assert_close(
            found, dict(zip(found, expected["decoded"].mT.tensor_split([4], -1), strict=True))
        )
    site.network.train()
    sum(site.loss(*batch(scenes()), 0).values()).backward()
    assert next(site.network.parameters()).grad.norm() > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packages", "cases"),
    [
        ("ultralytics==8.2.50 dill==0.4.0", "yolov5n yolov10n-fused"),
        ("ultralytics==8.3.0", "yolov8n"),  # with YOLO11's head
        ("ultralytics==8.4.60", "yolo11n yolo26n-fused"),  # with no activation in SPPF
    ],
)
def test_a_file_of_an_old_release_computes_what_it_did_there(packages, cases, tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, tmp_path / "release", *packages.split()], check=True)
    settings = {"PYTHONPATH": str(tmp_path / "release"), "YOLO_CONFIG_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, releases.__file__, tmp_path, *cases.split()],
        env=os.environ | settings | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"},
        cwd=tmp_path,
        check=True,
    )
    for case in cases.split():
        path = tmp_path / f"{case}.pt"
        assert (b"dill._dill" in path.read_bytes()) == ("dill" in packages)
        assert_loads_as(path, torch.load(path.with_suffix(".expected")), tmp_path)


def small_yolo(**keys):
    """One of each block that has been built in more than one way."""
    backbone = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 32, 64)]
    blocks = {"C3k2": [64], "SPPF": [64, 5], "A2C2f": [64, True, 1], "RepC3": [64]}
    backbone += [[-1, 1, name, arguments] for name, arguments in blocks.items()]
    description = {"nc": 3, "backbone": backbone, "head": [[[2, 7], 1, "Detect", ["nc"]]]}
    return tasks.DetectionModel(description | keys, verbose=False)


def put(path, make):
    return lambda model: model.model.set_submodule(path, make(), strict=False)


def set_value(path, name, value):
    return lambda model: setattr(model.model.get_submodule(path), name, value)


def share_activation(model):
    activation = nn.PReLU()
    for block in model.modules():
        if isinstance(getattr(block, "act", None), nn.SiLU):
            block.act = activation
    model.yaml["activation"] = "nn.PReLU()"


def prune(model):
    model.model[0].conv, model.model[0].bn = nn.Conv2d(3, 5, 3, 2, 1, bias=False), nn.BatchNorm2d(5)
    model.model[1].conv = nn.Conv2d(5, 16, 3, 2, 1, bias=False)


def legacy_class_branch():
    return nn.Sequential(modules.Conv(32, 40, 3), modules.Conv(40, 40, 3), nn.Conv2d(40, 3, 1))


EDITS = {
    "no activation in SPPF": put("5.cv1.act", nn.Identity),
    "bias as in YOLO12": put("6.m.0.0.attn.pe.conv", lambda: nn.Conv2d(32, 32, 7, 1, 3, groups=32)),
    "another slope": put("1.act", lambda: nn.LeakyReLU(0.3)),
    "an activation with a weight": share_activation,
    "another epsilon": set_value("2.bn", "eps", 0.1),
    "no shortcut": set_value("4.m.0", "add", False),
    "another area": set_value("6.m.0.1.attn", "area", 4),
    "another pool": put("5.m", lambda: nn.MaxPool2d(3, 1, 1)),
    "another inner block": put("4.m.0", lambda: modules.block.C3k(32, 32, 2)),
    "legacy head": put("8.cv3.0", legacy_class_branch),
    "pruned": prune,
}


def saved(model, folder):
    torch.save({"model": model}, folder / "model.pt")
    return folder / "model.pt"


@pytest.mark.parametrize("edit", EDITS)
def test_a_difference_from_the_yaml_is_reproduced(edit, tmp_path):
    model = small_yolo()
    EDITS[edit](model)
    assert_loads_as(saved(enliven(model), tmp_path), outputs(model), tmp_path)


@pytest.mark.parametrize("head", ["plain", "one-to-many", "one-to-one"])
def test_a_fused_model_stays_fused(head, tmp_path):
    model = enliven(small_yolo(end2end=head != "plain"))
    model.end2end = head == "one-to-one"
    path = saved(model.fuse(verbose=False), tmp_path)
    expected = {name: y for name, y in outputs(model).items() if name != "decoded"}
    assert_loads_as(path, expected, tmp_path)
    assert "model.0.bn.weight" in registry.create(str(path), "none", NAMES, 64).network.state_dict()


def test_an_edited_rtdetr_is_reproduced(tmp_path):
    model = tasks.RTDETRDetectionModel(small_rtdetr(), nc=3, verbose=False)
    model.model[5].act, model.model[6].num_queries = nn.ReLU(), 9
    assert_loads_as(saved(enliven(model), tmp_path), outputs(model), tmp_path)


def test_a_p6_model_takes_sides_that_are_not_multiples_of_64(tmp_path):
    model = enliven(tasks.DetectionModel("yolov8n-p6.yaml", nc=3, verbose=False))
    detector = registry.create(str(saved(model, tmp_path)), "pretrained", NAMES, 96).deployed()
    grey = images()
    grey[..., 96:] = 114 / 255
    torch.testing.assert_close(detector.candidates(grey[..., :96]), detector.candidates(grey))


class Custom(nn.SiLU):
    pass


def hook(module, inputs, output):
    return 2 * output


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (put("1.act", Custom), r"model\.1\.act is a .*test_checkpoints\.Custom"),
        (put("5.attention", lambda: nn.Conv2d(64, 64, 1)), "SPPF at model.5 differs .* attention"),
        (lambda model: model.model[1].register_forward_hook(hook), r"model\.1 runs a hook"),
        (set_value("3", "f", 1), r"model\.3 takes other inputs"),
        (set_value("8", "stride", torch.tensor([4.0, 8.0])), "its strides"),
        (put("0.conv", lambda: nn.Conv2d(1, 8, 3, 2, 1)), "does not run on an RGB image"),
    ],
)
def test_what_cannot_be_reproduced_is_named(edit, message, tmp_path):
    edit(model := small_yolo())
    with pytest.raises(FeddetError, match=message):
        registry.create("yolov8n", str(saved(model, tmp_path)), NAMES, 64)


def test_classes_that_the_process_has_allowed_are_not_used(tmp_path):
    path = saved(model := enliven(small_yolo()), tmp_path)
    with torch.serialization.safe_globals([modules.Conv, nn.SiLU]):
        detector = registry.create("yolov8n", str(path), NAMES, 64)
        assert modules.Conv in torch.serialization.get_safe_globals()
    assert detector.architecture.layout["changes"] == []
    assert_close(outputs(detector.network), outputs(model))


def test_a_layout_stored_without_changes_is_the_librarys_build():
    layout = published_layout("yolov8n").model_dump(mode="json", exclude={"changes"})
    stored = Architecture(family="ultralytics", classes=NAMES, image_size=64, layout=layout)
    theirs = enliven(tasks.DetectionModel("yolov8n.yaml", nc=3, verbose=False))
    network = registry.rebuild(stored).network
    network.load_state_dict(theirs.state_dict())
    assert_close(outputs(network), outputs(theirs))
