"""timm's feature extractors under a YOLO's neck, against timm itself."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from feddet.config.architecture import Architecture
from feddet.detectors import registry
from feddet.detectors.state import load_state, read_state, schema_of
from feddet.errors import FeddetError
from feddet.tensors.schema import Kind
from tests.detectors.small_models import CLASSES, batch, scenes


def on(backbone, weights="none", name="yolov8n"):
    return registry.create(name, str(weights), CLASSES, 96, backbone)


def saved(path, name):
    model = timm.create_model(name).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_var.uniform_(0.5, 2)
    save_file(model.state_dict(), path)
    return model


@torch.no_grad()
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_a_checkpoint_gives_timms_own_features_here_and_at_a_site(tmp_path, name):
    theirs, images = saved(tmp_path / "own.safetensors", name), torch.rand(2, 3, 64, 96)
    ours, card = on(name, tmp_path / "own.safetensors"), theirs.pretrained_cfg
    site = registry.rebuild(Architecture.model_validate_json(ours.architecture.model_dump_json()))
    load_state(site, read_state(ours, schema_of(ours).root))
    mean, deviation = (torch.tensor(card[key]).view(3, 1, 1) for key in ("mean", "std"))
    wanted = theirs.forward_intermediates((images - mean) / deviation, intermediates_only=True)
    for got, own in zip(site.network.eval().model[0](images)[-4:-1], wanted[-3:], strict=True):
        torch.testing.assert_close(got, own)


@pytest.mark.parametrize(
    ("backbone", "name"),
    [("test_resnet", "yolov8n"), ("test_efficientnet", "yolo26n"), ("test_vit", "yolo11n")],
)
def test_every_parameter_gets_a_gradient_and_only_timms_are_the_backbone(backbone, name):
    detector = on(backbone, name=name)
    sum(detector.loss(*batch(scenes()), 0).values()).backward()
    parameters = dict(detector.network.named_parameters())
    unreached = {key for key, p in parameters.items() if p.requires_grad and p.grad is None}
    assert all(map(detector.in_backbone, unreached))  # a transformer's last normalization
    assert len(unreached) <= 2
    trained = schema_of(detector, "backbone").shapes(Kind.PARAMETER)
    assert trained.keys() == {
        k for k, p in parameters.items() if ".timm." not in k and p.requires_grad
    }


def test_pretrained_means_timms_weights_from_the_hub():
    name = "mobilenetv3_small_100.lamb_in1k"
    try:
        wanted = timm.create_model(name, pretrained=True).conv_stem.weight
    except OSError:
        pytest.skip("the hub cannot be reached")
    assert on(name, "pretrained").network.model[0].timm.conv_stem.weight.equal(wanted)


@pytest.mark.parametrize(
    ("backbone", "name", "message"),
    [
        ("resnet-18", "yolov8n", "timm has no 'resnet-18'; .*resnet18"),
        ("resnet18.a1_in1", "yolov8n", "resnet18.a1_in1k"),
        ("hf-hub:timm/resnet18", "yolov8n", "timm has no"),
        ("mixer_s32_224", "yolov8n", "no feature maps of RGB images of any size"),
        ("test_resnet", "detr-r50", "neck of an Ultralytics YOLO"),
        ("test_resnet", "rtdetr-l", "neck of an Ultralytics YOLO"),
    ],
)
def test_a_backbone_that_cannot_serve_is_refused_by_name(backbone, name, message):
    with pytest.raises(FeddetError, match=message):
        on(backbone, name=name)


@pytest.mark.parametrize("fault", ["another model", "renamed", "part", "not a checkpoint"])
def test_weights_are_loaded_whole_or_refused(tmp_path, fault):
    state = saved(path := tmp_path / "own.safetensors", "test_resnet").state_dict()
    if fault == "another model":
        saved(path, "test_efficientnet")
    elif fault == "renamed":
        save_file({f"encoder.{key}": tensor for key, tensor in state.items()}, path)
    elif fault == "part":
        save_file({key: each for key, each in state.items() if key != "bn1.weight"}, path)
    else:
        path.write_text("<html>")
    with pytest.raises(FeddetError, match="do not fit"):
        on("test_resnet", path)


def test_an_aggregator_cannot_make_a_site_fetch_a_backbone():
    architecture = on("test_resnet").architecture
    architecture.layout["timm"]["name"] = "hf-hub:owner/name"
    with pytest.raises(FeddetError, match="not one that feddet builds"):
        registry.rebuild(architecture)


@torch.no_grad()
def test_a_backbone_that_caches_its_weights_predicts_with_those_loaded_last():
    used, fresh = on("tiny_vit_5m_224"), on("tiny_vit_5m_224")
    weights, images = read_state(used, schema_of(used).root), torch.rand(1, 3, 64, 64)
    for name in (name for name in weights if name.endswith("attention_biases")):
        weights[name] = torch.randn(weights[name].shape).mul(9).numpy()
    used.network.eval().model[0](images)
    for detector in (used, fresh):
        load_state(detector, weights)
    assert used.network.model[0](images)[-2].equal(fresh.network.eval().model[0](images)[-2])
