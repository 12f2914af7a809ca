"""Builds the network that a layout describes."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForObjectDetection

from feddet.detectors.transformers.layout import Layout


class FrozenBatchNorm(nn.Module):
    """Like transformers' own, but in one kernel, and it keeps bf16 activations in bf16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.ones(channels))
        self.bias = nn.Buffer(torch.zeros(channels))
        self.running_mean = nn.Buffer(torch.zeros(channels))
        self.running_var = nn.Buffer(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias)


def build(layout: Layout, classes: list[str]) -> Any:
    names = dict(enumerate(classes))
    config = AutoConfig.for_model(
        **layout.config, id2label=names, label2id={name: label for label, name in names.items()}
    )
    network = AutoModelForObjectDetection.from_config(config, trust_remote_code=False)
    norm = nn.BatchNorm2d if layout.from_scratch else FrozenBatchNorm
    for name, module in list(network.named_modules()):
        if type(module).__name__.endswith("FrozenBatchNorm2d"):
            network.set_submodule(name, norm(len(module.weight)))
    backbone = [parameter for name, parameter in network.named_parameters() if "backbone" in name]
    # DETR means to freeze a ResNet's first stage, and freezes all of one that is not timm's.
    if layout.from_scratch or not any(parameter.requires_grad for parameter in backbone):
        for parameter in backbone:
            parameter.requires_grad_(True)
    if layout.ties is not None and layout.ties != ties_of(network):
        _tie(network, layout.ties)
    return network


def initialize(network: nn.Module) -> None:
    """Start as the papers' own code does, for training from scratch.

    The library draws nearly everything from one narrow normal, BatchNorm's scales and DETR's
    queries included, and learns several times more slowly for it.
    """
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.Embedding):
            module.reset_parameters()
        elif isinstance(module, nn.Linear) and module.weight.any():  # zeros are deliberate
            nn.init.xavier_uniform_(module.weight)


def ties_of(network: nn.Module) -> dict[str, str]:
    first = {parameter: name for name, parameter in network.named_parameters()}
    every = network.named_parameters(remove_duplicate=False)
    return {name: first[parameter] for name, parameter in every if name != first[parameter]}


def _tie(network: nn.Module, ties: dict[str, str]) -> None:
    separate = {
        name: nn.Parameter(parameter.detach().clone(), parameter.requires_grad)
        for name, parameter in network.named_parameters(remove_duplicate=False)
    }
    for name in separate:
        owner, _, attribute = name.rpartition(".")
        setattr(network.get_submodule(owner), attribute, separate[ties.get(name, name)])
