import numpy as np
import pytest
import torch

from feddet.config.model import Config, StrategyConfig
from feddet.config.training import TrainConfig
from feddet.federation.optimizers import muon
from feddet.federation.optimizers.descent import Descent
from feddet.federation.schedule import rates
from feddet.federation.stage import ServerRound
from feddet.federation.strategies.base import LocalProblem
from feddet.tensors.schema import Schema
from feddet.training.optimizer import LocalOptimizer


def parameters():
    torch.manual_seed(0)
    kernel = torch.randn(4, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    return {"kernel": kernel.requires_grad_(), "bias": torch.randn(4, requires_grad=True)}


SCHEMA = Schema.model_validate(
    {
        "kernel": {"shape": [4, 3, 2, 2], "kind": "parameter", "backbone": True},
        "bias": {"shape": [4], "kind": "parameter"},
    }
)


def loss_of(own):
    return (own["kernel"].sum((1, 2, 3)) * own["bias"]).pow(2).sum()


def arrays(tensors):
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "scaffold"])
def test_it_matches_torchs_optimizers_given_the_strategys_gradient(kind, strategy):
    train = TrainConfig(optimizer=kind, weight_decay=0.1, clip_norm=2, backbone_lr_factor=0.5)
    ours, theirs, start = parameters(), parameters(), parameters()
    shift = {name: torch.rand(tensor.shape) for name, tensor in start.items()}
    optimizer = LocalOptimizer(ours, SCHEMA, train)
    terms = {
        "fedprox": {"mu": 3},
        "scaffold": {"correction": arrays(shift), "wants_gradient": True},
    }
    optimizer.begin(LocalProblem(arrays(start), **terms.get(strategy, {})), {})
    groups = [
        {"params": [theirs["kernel"]], "lr": 0.005, "weight_decay": 0.1},
        {"params": [theirs["bias"]], "lr": 0.01, "weight_decay": 0},
    ]
    oracle = torch.optim.AdamW(groups) if kind == "adamw" else torch.optim.SGD(groups, momentum=0.9)

    clipped = []
    for _ in range(6):
        loss_of(ours).backward()
        assert optimizer.step(0.01, 0.1)
        oracle.zero_grad()
        loss_of(theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs.values(), 2)
        clipped.append(theirs["kernel"].grad.clone())
        for name, own in theirs.items():
            terms = {"fedprox": 3 * (own - start[name]).detach(), "scaffold": shift[name]}
            own.grad += terms.get(strategy, 0)
        oracle.step()

    torch.testing.assert_close(ours, theirs)
    if strategy == "scaffold":
        mean = torch.stack(clipped).mean(0)
        np.testing.assert_allclose(optimizer.mean_gradient(6)["kernel"], mean, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 72), (72, 16), (3, 8, 24)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_muon_keeps_the_singular_vectors_and_levels_the_values(shape, scale, library):
    noise = np.random.default_rng(0).normal(size=shape)
    left, values, right = np.linalg.svd(noise, full_matrices=False)
    gradient = left * np.geomspace(scale, scale / 20, values.shape[-1]) @ right

    direction = np.asarray(muon.orthogonalized(library(gradient.astype(np.float32))))

    in_their_basis = left.mT @ direction @ right.mT / max(1, shape[-2] / shape[-1]) ** 0.5
    values = np.diagonal(in_their_basis, axis1=-2, axis2=-1)
    assert 0.65 < values.min() < values.max() < 1.25
    np.testing.assert_allclose(in_their_basis, values[..., None] * np.eye(len(values.T)), atol=1e-3)


def test_muon_leaves_a_zero_gradient_at_zero():
    assert not muon.orthogonalized(np.zeros((4, 9), np.float32)).any()


@pytest.mark.parametrize("kind", ["adamw", "sgd", "muon"])
def test_the_servers_optimizer_under_fedsgd_is_the_clients_own(kind):
    train = TrainConfig(
        optimizer=kind,
        weight_decay=0.1,
        clip_norm=None,
        backbone_lr_factor=0.5,
        freeze_batchnorm_from=5,
    )
    config = Config(rounds=8, train=train, strategy=StrategyConfig(name="fedsgd"))
    schema = Schema({"conv.weight": SCHEMA.root["kernel"], "norm.bias": SCHEMA.root["bias"]})
    own = dict(zip(schema.root, parameters().values(), strict=True))
    optimizer = LocalOptimizer(own, schema, train)
    optimizer.begin(LocalProblem(arrays(own)), {})
    weights, moments = arrays(own), {}

    for number in range(1, 9):
        for tensor in own.values():
            tensor.grad = torch.randn_like(tensor)
        descent = {name: -tensor.grad.numpy() for name, tensor in own.items()}
        step, moments = Descent(config, schema).step(
            descent, moments, ServerRound(number, 8, weights)
        )
        weights = {name: weights[name] + step[name] for name in weights}
        assert optimizer.step(*rates((number - 0.5) / 8, number, train))

    assert schema.hidden_kernels() == {"conv.weight"}
    for name, array in arrays(own).items():
        assert weights[name].dtype == np.float32
        np.testing.assert_allclose(weights[name], array, atol=2e-6)


def test_a_gradient_that_is_not_finite_changes_nothing():
    own = parameters()
    optimizer = LocalOptimizer(own, SCHEMA, TrainConfig())
    optimizer.begin(LocalProblem(arrays(own), correction=arrays(own), wants_gradient=True), {})
    (loss_of(own) * float("nan")).backward()

    assert not optimizer.step(0.1, 0.1)

    torch.testing.assert_close(own, parameters(), rtol=0, atol=0)
    assert not any(array.any() for array in optimizer.snapshot().values())
