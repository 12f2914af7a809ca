"""The optimizer of `train`, for a network whose BatchNorm learns no statistics.

Live BatchNorm undoes whatever a step does to a filter's mean output and to its scale. Frozen, it
passes both on, and they compound from layer to layer. So here a step does neither. It sums to zero
over each filter's inputs (Yong et al., 2020), and it turns the filter without changing its length
(Kosson et al., 2024). The angle is half Muon's rate, which so suits weights of any scale. A
depthwise filter has no others to be orthogonal to, so it is turned in Adam's direction.
"""

import numpy as np

from feddet.config.model import Config
from feddet.federation.optimizers import adam, muon
from feddet.federation.optimizers.base import Moments, centred
from feddet.federation.optimizers.descent import Descent, group_of
from feddet.federation.schedule import held_rate
from feddet.federation.stage import ServerRound
from feddet.tensors.arrays import Array
from feddet.tensors.schema import Kind, Schema

COLOURS = 3  # A filter on the image itself must be free to see how bright that is.


class SphericalDescent(Descent):
    def __init__(self, config: Config, schema: Schema) -> None:
        super().__init__(config, schema)
        shapes = schema.shapes(Kind.PARAMETER).items() if config.train.optimizer == "muon" else ()
        self._depthwise = {name for name, shape in shapes if len(shape) == 4 and shape[1] == 1}
        self.centred = {n for n, s in shapes if n in self._hidden_kernels and s[1] > COLOURS}

    def step_of(self, name: str, mean: Array, moments: Moments, now: ServerRound) -> Array:
        group = group_of(name, self.schema, self._hidden_kernels, self._train)
        if group.optimizer != "muon" and name not in self._depthwise:
            return super().step_of(name, mean, moments, now)
        filters, momentum, factor = now.weights[name], self._train.momentum, group.lr_factor
        if group.optimizer == "muon":
            mean = centred(mean) if name in self.centred else mean
            direction = muon.direction(mean, moments, momentum)
        else:
            direction = adam.direction(mean, moments, momentum, now.steps or 1)
            direction /= mean[0].size ** 0.5
            factor *= muon.LR_FACTOR
        lengths, angle = _lengths(filters), self._rates(now)[0] * factor / 2
        turned = direction * (lengths * np.float32(angle))
        turned += filters
        turned *= lengths / np.maximum(_lengths(turned), np.finfo(np.float32).tiny)
        turned -= filters
        return centred(turned) if name in self.centred else turned

    def _rates(self, now: ServerRound) -> tuple[float, float]:
        """Beside filters of a fixed length, decay would only shrink the signal."""
        decay = 0.0 if self._train.optimizer == "muon" else self._train.weight_decay
        return held_rate(now.progress, self._train), decay


def _lengths(kernel: Array) -> Array:
    """(outputs, 1, 1, 1), of each filter."""
    return np.sqrt(np.einsum("oihw,oihw->o", kernel, kernel)).reshape(-1, 1, 1, 1)
