"""DP-SGD (Abadi et al., 2016): Poisson batches, each image's gradient clipped, and the sum noised.

An image goes through the network alone. That is slower than a batch, but holds for any detector,
whose loss may divide by the batch's objects, and whose layers no library need know.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.privacy import randomness
from feddet.privacy.guarantees import DpSgd
from feddet.training.batches import Batch, Batches


@dataclass(frozen=True)
class Lot:
    """One step's images, each as a batch of its own. There may be none."""

    examples: Iterator[Batch]
    progress: float
    privacy: DpSgd


class Lots:
    """Which images a step takes is secret, and no count of them sets any rate or scale."""

    def __init__(
        self, images: CachedImages, config: Config, privacy: DpSgd, left_out: Sequence[int] = ()
    ) -> None:
        self._images, self._config, self._privacy, self._left_out = (
            images,
            config,
            privacy,
            left_out,
        )
        self.per_round = config.train.steps or 1

    def of_round(self, round_number: int, skip: int = 0, threads: int = 0) -> Iterator[Lot]:
        first = (round_number - 1) * self.per_round
        for step in range(first + skip, first + self.per_round):
            progress = (step + 0.5) / (self.per_round * self._config.rounds)
            taken = randomness.uniform(len(self._images)) < self._privacy.sample_rate
            yield Lot(
                self._examples(np.flatnonzero(taken).tolist(), progress), progress, self._privacy
            )

    def _examples(self, indices: list[int], progress: float) -> Iterator[Batch]:
        for index in indices:
            # Its augmenter is shown no other image, and so cannot mix one in.
            alone = Batches(self._images.subset([index]), self._config, "", self._left_out)
            yield alone.drawn([0], progress, np.random.default_rng())


def set_private_gradient(
    parameters: Sequence[Tensor],
    lot: Lot,
    use_gradient: Callable[[Batch, Callable[[], bool]], object],
    divisor: float,
) -> None:
    """`use_gradient` puts one image's unscaled gradient on the parameters, and then calls back."""
    privacy, sizes = lot.privacy, [parameter.numel() for parameter in parameters]
    noise = np.zeros(sum(sizes), np.float32)
    randomness.add_gaussian(noise, privacy.sigma * privacy.clip_norm)
    parts = torch.from_numpy(noise).to(parameters[0].device).split(sizes)
    sums = [
        torch.empty_like(parameter).copy_(part.view(parameter.shape))
        for parameter, part in zip(parameters, parts, strict=True)
    ]

    def add_clipped() -> bool:
        reached = [index for index, p in enumerate(parameters) if p.grad is not None]
        gradients = [p.grad for p in parameters if p.grad is not None]
        for parameter in parameters:
            parameter.grad = None
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if reached and math.isfinite(norm):
            factor = privacy.clip_norm / max(norm, privacy.clip_norm)
            torch._foreach_add_([sums[index] for index in reached], gradients, alpha=factor)
        return math.isfinite(norm)

    for example in lot.examples:
        # A gradient that is never finite counts as zero, since to skip the step would tell of it.
        use_gradient(example, add_clipped)
    torch._foreach_div_(sums, divisor)
    for parameter, total in zip(parameters, sums, strict=True):
        parameter.grad = total
