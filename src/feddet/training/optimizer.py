"""A client's optimizer, which solves the local problem that its strategy sets.

SGD and AdamW are torch's fused kernels, which take a step in one pass and one launch. They are
called as functions so that all state is named tensors, which can be swapped between the partitions
that a process hosts, and saved as safetensors.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from feddet.config.training import TrainConfig
from feddet.detectors.state import to_array
from feddet.federation.optimizers import adam, muon
from feddet.federation.optimizers.base import Moments
from feddet.federation.optimizers.descent import ParameterGroup, group_of
from feddet.federation.strategies.base import LocalProblem
from feddet.tensors.schema import Schema, Tensors

_MOMENTS = {"sgd": ("velocity",), "muon": ("velocity",), "adamw": ("mean", "square", "steps")}
_GRADIENT_SUM = "gradient_sum"


class LocalOptimizer:
    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        schema: Schema,
        train: TrainConfig,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self._parameters, self._train = dict(parameters), train
        self._muon_precision = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
        self._groups: dict[ParameterGroup, list[str]] = {}
        hidden = schema.hidden_kernels()
        for name in parameters:
            self._groups.setdefault(group_of(name, schema, hidden, train), []).append(name)
        # Each of these is allocated when a problem first needs it.
        self._moments: dict[str, Tensor] = {}
        self._sums: dict[str, Tensor] = {}
        self._anchor: dict[str, Tensor] = {}  # x. It is a copy, as an alias of w would cancel μ
        self._correction: dict[str, Tensor] = {}

    def begin(self, problem: LocalProblem, state: Tensors) -> None:
        """Start a round from `state`, which is empty or comes from `moments` or `snapshot`."""
        self._mu, self._descends = problem.mu, problem.descends
        for group, names in self._groups.items() if problem.descends and not self._moments else ():
            for slot in _MOMENTS[group.optimizer]:
                self._moments |= self._zeros(f"{slot}/", names, is_scalar=slot == "steps")
        if problem.wants_gradient:
            self._sums = self._sums or self._zeros(f"{_GRADIENT_SUM}/", self._parameters)
        if problem.mu:
            self._anchor = self._anchor or self._zeros("", self._parameters)
        if problem.correction:
            self._correction = self._correction or self._zeros("", self._parameters)
        _fill(self._moments | self._sums, state)
        _fill(self._anchor, problem.weights)
        _fill(self._correction, problem.correction)

    def clear_gradients(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def take_gradients(self) -> list[Tensor] | None:
        """Off the parameters, and clipped. None if they are not finite."""
        parameters = self._parameters.values()
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        self.clear_gradients()
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if not math.isfinite(norm):
            return None
        if norm > (limit := self._train.clip_norm or math.inf):
            torch._foreach_mul_(gradients, limit / norm)
        return gradients

    @torch.no_grad()
    def step(self, lr: float, weight_decay: float) -> bool:
        """Use up the parameters' gradients. Returns False, and changes nothing, if not finite."""
        if (gradients := self.take_gradients()) is None:
            return False
        parameters = list(self._parameters.values())
        if self._sums:
            torch._foreach_add_(list(self._sums.values()), gradients)
        if self._anchor:
            drift = torch._foreach_sub(parameters, list(self._anchor.values()))
            torch._foreach_add_(gradients, drift, alpha=self._mu)
        if self._correction:
            torch._foreach_add_(gradients, list(self._correction.values()))

        by_name = dict(zip(self._parameters, gradients, strict=True))
        for group, names in self._groups.items() if self._descends else ():
            self._descend(
                group.optimizer,
                names,
                [by_name[name] for name in names],
                lr * group.lr_factor,
                weight_decay * group.decays,
            )
        return True

    def mean_gradient(self, steps_taken: int) -> Tensors:
        """Of the round's own gradients, if the problem wants it."""
        sums = zip(self._parameters, self._sums.values(), strict=False)
        means = {name: to_array(total) for name, total in sums}
        for mean in means.values() if steps_taken > 1 else ():
            mean /= steps_taken
        return means

    def moments(self) -> Tensors:
        """What carries on to the client's next round."""
        return _read(self._moments if self._train.keep_moments else {})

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
                beta1=momentum, beta2=adam.BETA2, eps=adam.EPSILON, amsgrad=False, maximize=False,
                fused=True,
            )  # fmt: skip
        else:
            self._replace_by_muon_directions(gradients, moments[0])
            torch._foreach_mul_(parameters, 1 - lr * decay)
            torch._foreach_add_(parameters, gradients, alpha=-lr)

    def _replace_by_muon_directions(
        self, gradients: list[Tensor], velocities: list[Tensor]
    ) -> None:
        """Kernels of one shape go together, which spares a GPU hundreds of launches."""
        by_shape: dict[torch.Size, list[list[Tensor]]] = {}
        for pair in zip(gradients, velocities, strict=True):
            # Channels last, as they lie in memory.
            by_shape.setdefault(pair[0].shape, []).append(
                [each.permute(0, 2, 3, 1) for each in pair]
            )
        for pairs in by_shape.values():
            alike, own = map(list, zip(*pairs, strict=True))
            moments = Moments(velocity=torch.stack(own))
            directions = muon.direction(
                torch.stack(alike),
                moments,
                self._train.momentum,
                lambda x: x.to(self._muon_precision),
            )
            torch._foreach_copy_(own, list(moments["velocity"]))
            torch._foreach_copy_(alike, list(directions))

    def _zeros(
        self, prefix: str, names: Iterable[str], *, is_scalar: bool = False
    ) -> dict[str, Tensor]:
        own = {prefix + name: self._parameters[name] for name in names}
        return {
            key: p.new_zeros(()) if is_scalar else torch.zeros_like(p) for key, p in own.items()
        }


def _fill(tensors: Mapping[str, Tensor], source: Tensors) -> None:
    for name, tensor in tensors.items():
        if name in source:
            tensor.copy_(torch.from_numpy(source[name]))
        else:
            tensor.zero_()


def _read(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: to_array(tensor) for name, tensor in tensors.items()}
