"""The interface of a server optimizer, and the moments that the optimizers keep."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from feddet.config.model import Config
from feddet.federation.stage import ServerRound, Stage
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Kind, Schema, Tensors


class Moments(dict[str, Array]):
    """One tensor's running sums, by name. They are absent before the first step."""

    def add(self, name: str, decay: float, term: Array) -> Array:
        self[name] = decay * self[name] + term if name in self else term
        return self[name]


def centred(kernel: Array) -> Array:
    """With each filter's mean taken away."""
    return kernel - kernel.mean((1, 2, 3), keepdims=True)


class ServerOptimizer(Stage, ABC):
    moment_names: tuple[str, ...] = ()
    # The kernels in which a step changes no filter's sum. A codec has to keep it so.
    centred: Collection[str] = ()
    defaults: ClassVar[dict[str, float]] = {}  # of settings, by key

    def __init__(self, config: Config, schema: Schema) -> None:
        self.schema, self.server_copies = schema, len(self.moment_names)

    @abstractmethod
    def step_of(self, name: str, mean: Array, moments: Moments, now: ServerRound) -> Array:
        """The step of one parameter, given its mean update. It replaces the moments."""

    def step(self, mean: Tensors, state: Tensors, now: ServerRound) -> tuple[Tensors, Tensors]:
        """Buffers take their mean as it is, since momentum would drive a variance negative."""
        step, after = dict(mean), dict[str, Array]()

        def take(name: str) -> None:
            keys = {moment: f"{moment}/{name}" for moment in self.moment_names}
            moments = Moments({moment: state[key] for moment, key in keys.items() if key in state})
            step[name] = self.step_of(name, mean[name], moments, now)
            after.update({keys[moment]: array for moment, array in moments.items()})

        now.spread(take, self.schema.shapes(Kind.PARAMETER))
        return step, after
