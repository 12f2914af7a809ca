"""Privacy for a whole client: its update, clipped and noised (McMahan et al., 2018)."""

import math

import numpy as np

from feddet.federation.codecs.base import Encoder
from feddet.federation.stage import ClientRound
from feddet.privacy.randomness import add_gaussian
from feddet.tensors.schema import Kind, Schema, Tensors, square_norm


class Noised:
    """Buffers are withheld. An update that is not finite counts as none, as failing would tell."""

    def __init__(self, inner: Encoder, schema: Schema, clip_norm: float, sigma: float) -> None:
        self._inner, self._schema, self._clip_norm, self._sigma = inner, schema, clip_norm, sigma
        self.forms = inner.forms

    def encode(self, update: Tensors, state: Tensors, now: ClientRound) -> tuple[Tensors, Tensors]:
        """No secure sum of fewer than its threshold is opened, so that many share the noise out."""
        parameters, clip = self._schema.shapes(Kind.PARAMETER), self._clip_norm
        sharers = now.secure.threshold if now.add_masks else 1
        norm = math.sqrt(sum(square_norm(update[name]) for name in parameters))
        noised = {n: np.zeros(shape, np.float32) for n, shape in self._schema.trained().items()}
        for name in parameters:
            if math.isfinite(norm):
                noised[name] += update[name] * (clip / max(norm, clip))
            add_gaussian(noised[name], self._sigma * clip / math.sqrt(sharers))
        return self._inner.encode(noised, state, now)

    def largest_norm(self, norm: float | None) -> float | None:
        """The noise exceeds this with no chance worth the name."""
        spread = self._sigma * (math.sqrt(sum(self._schema.sizes(Kind.PARAMETER).values())) + 10)
        return self._inner.largest_norm(self._clip_norm * (1 + spread))
