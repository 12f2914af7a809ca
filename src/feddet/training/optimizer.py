"""The client's half of every strategy: what is added to a gradient before the optimizer's step.

FedAvg adds nothing. FedProx (Li et al., 2020) adds μ(w − x). SCAFFOLD (Karimireddy et al., 2020)
adds c − cᵢ, and takes the mean of the round's own gradients as the new cᵢ. Under plain SGD that is
the paper's option II; unlike the paper's (x − y)/(Kη), it stays right with momentum and AdamW.
FedSGD takes no step here: the gradient itself goes to the aggregator.

torch's functional optimizers are used so that all state is named tensors, which can be swapped
between the partitions that a process hosts and saved as safetensors.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from feddet.config.model import StrategyConfig, TrainConfig
from feddet.detectors.state import to_array
from feddet.federation import muon
from feddet.federation.schedule import ADAM_BETA2, ADAM_EPSILON, Rule, rule_of
from feddet.tensors.schema import Schema, Tensors

_MOMENTS = {"sgd": ("velocity",), "muon": ("velocity",), "adamw": ("mean", "square", "steps")}
_GRADIENT_SUM = "gradient_sum"


class LocalOptimizer:
    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        schema: Schema,
        train: TrainConfig,
        strategy: StrategyConfig,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self._parameters, self._train, self._strategy = dict(parameters), train, strategy
        self._muon_precision = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
        self._groups: dict[Rule, list[str]] = {}
        hidden = schema.hidden_kernels()
        for name in parameters if strategy.name != "fedsgd" else ():
            self._groups.setdefault(rule_of(name, schema, hidden, train), []).append(name)

        self._moments = {
            f"{slot}/{name}": own.new_zeros(()) if slot == "steps" else torch.zeros_like(own)
            for rule, names in self._groups.items()
            for slot in _MOMENTS[rule.optimizer]
            for name, own in ((name, parameters[name]) for name in names)
        }
        self.has_moments = bool(self._moments) and train.keep_moments
        self._sums = self._like_parameters(f"{_GRADIENT_SUM}/", "scaffold", "fedsgd")
        # x under FedProx, and c − cᵢ under SCAFFOLD. A copy: an alias of w would cancel the term.
        self._reference = self._like_parameters("", "fedprox", "scaffold")

    def begin(self, weights: Tensors, correction: Tensors, state: Tensors) -> None:
        """Start a round from `state`, which is empty or comes from `moments` or `snapshot`."""
        _fill(self._moments | self._sums, state)
        _fill(self._reference, weights if self._strategy.name == "fedprox" else correction)

    def clear_gradients(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: float, weight_decay: float) -> bool:
        """Use up the parameters' gradients. Returns False, and changes nothing, if not finite."""
        parameters, reference = list(self._parameters.values()), list(self._reference.values())
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        self.clear_gradients()
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if not math.isfinite(norm):
            return False
        if norm > (limit := self._train.clip_norm or math.inf):
            torch._foreach_mul_(gradients, limit / norm)

        if self._sums:
            torch._foreach_add_(list(self._sums.values()), gradients)
        if self._strategy.name == "fedprox":
            drift = torch._foreach_sub(parameters, reference)
            torch._foreach_add_(gradients, drift, alpha=self._strategy.mu)
        elif self._strategy.name == "scaffold":
            torch._foreach_add_(gradients, reference)

        by_name = dict(zip(self._parameters, gradients, strict=True))
        for rule, names in self._groups.items():
            self._descend(
                rule.optimizer,
                names,
                [by_name[name] for name in names],
                lr * rule.lr_factor,
                weight_decay * rule.decays,
            )
        return True

    def mean_gradient(self, steps_taken: int) -> Tensors:
        """Of the round's own gradients, under the strategies that send it."""
        sums = zip(self._parameters, self._sums.values(), strict=False)
        means = {name: to_array(total) for name, total in sums}
        for mean in means.values() if steps_taken > 1 else ():
            mean /= steps_taken
        return means

    def moments(self) -> Tensors:
        """What carries on to the client's next round."""
        return _read(self._moments if self.has_moments else {})

    def snapshot(self) -> Tensors:
        """What resumes this round."""
        return _read(self._moments | self._sums)

    def _descend(
        self, optimizer: str, names: Sequence[str], gradients: list[Tensor], lr: float, decay: float
    ) -> None:
        parameters, momentum = [self._parameters[name] for name in names], self._train.momentum
        moments = [[self._moments[f"{slot}/{n}"] for n in names] for slot in _MOMENTS[optimizer]]
        if optimizer == "sgd":
            sgd(
                parameters, gradients, [*moments[0]], lr=lr, weight_decay=decay,
                momentum=momentum, dampening=0, nesterov=False, maximize=False, fused=True,
            )  # fmt: skip
        elif optimizer == "adamw":
            means, squares, steps = moments
            adamw(
                parameters, gradients, means, squares, [], steps, lr=lr, weight_decay=decay,
                beta1=momentum, beta2=ADAM_BETA2, eps=ADAM_EPSILON, amsgrad=False, maximize=False,
                fused=True,
            )  # fmt: skip
        else:
            torch._foreach_mul_(moments[0], momentum)
            torch._foreach_add_(moments[0], gradients)
            torch._foreach_add_(gradients, moments[0], alpha=momentum)
            torch._foreach_mul_(parameters, 1 - lr * decay)
            torch._foreach_add_(parameters, self._levelled(gradients), alpha=-lr)

    def _levelled(self, kernels: list[Tensor]) -> list[Tensor]:
        """In place. Kernels of one shape go together, which spares a GPU hundreds of launches."""
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for kernel in kernels:
            by_shape.setdefault(kernel.shape, []).append(kernel.permute(0, 2, 3, 1))
        for alike in by_shape.values():
            stacked = torch.stack([kernel.to(self._muon_precision) for kernel in alike])
            levelled = muon.levelled(stacked.flatten(2)).reshape(stacked.shape)
            torch._foreach_copy_(alike, list(levelled))
        return kernels

    def _like_parameters(self, prefix: str, *strategies: str) -> dict[str, Tensor]:
        needed = self._parameters if self._strategy.name in strategies else {}
        return {prefix + name: torch.zeros_like(own) for name, own in needed.items()}


def _fill(tensors: Mapping[str, Tensor], source: Tensors) -> None:
    for name, tensor in tensors.items():
        if name in source:
            tensor.copy_(torch.from_numpy(source[name]))
        else:
            tensor.zero_()


def _read(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: to_array(tensor) for name, tensor in tensors.items()}
