"""A client's batches. Each is a function of its step alone, so training can resume anywhere."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from feddet import seeds
from feddet.boxes import Annotations, Floats, Ints, Pixels
from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.data.fitting import padded
from feddet.detectors.interface import Targets
from feddet.federation.build import declarations
from feddet.federation.schedule import steps_per_round
from feddet.federation.stage import Trait
from feddet.training.augment import Augmenter, recolour


@dataclass(frozen=True)
class Batch:
    pixels: Pixels  # (n, height, width, 3)
    colour_maps: Floats  # (n, 4, 3)
    annotations: list[Annotations]
    progress: float  # the share of the whole run that is done, halfway through this step
    seed: int  # for the randomness inside the network and its loss
    left_out: Sequence[int] = ()  # the classes that the loss is to ignore

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def pixels_each(self) -> int:
        return int(self.pixels.shape[1] * self.pixels.shape[2])

    def tensors(self, part: slice, device: torch.device) -> tuple[Tensor, Targets]:
        annotations = self.annotations[part]
        counts = [len(image.labels) for image in annotations]
        pixels, colour_maps, image_index, labels, boxes_xyxy = (
            torch.from_numpy(array).to(device, non_blocking=True)
            for array in (
                self.pixels[part],
                self.colour_maps[part],
                np.repeat(np.arange(len(counts)), counts),
                np.concatenate([image.labels for image in annotations]),
                np.concatenate([image.boxes_xyxy for image in annotations], dtype=np.float32),
            )
        )
        return recolour(pixels, colour_maps), Targets(image_index, labels, boxes_xyxy)


def images_per_step(examples: int, config: Config) -> int:
    """In a round of one step a large client takes several batches, to get through its epochs."""
    usual = config.train.images_per_step
    if not config.epochs or not declarations(config).has(Trait.ONE_STEP):
        return usual
    needed = config.epochs * examples / (config.rounds * config.participation.share)
    return usual * max(1, round(needed / usual))


class Batches:
    """Shuffled epochs laid end to end and cut into full batches, numbered over the whole run."""

    def __init__(
        self, images: CachedImages, config: Config, client: str, left_out: Sequence[int] = ()
    ) -> None:
        self._images, self._left_out = images, left_out
        self._config = config
        self._client, self.images = client, len(images)
        self._flip_chance = config.flip_chance
        self.per_round = steps_per_round(len(images), config.train)
        self.per_step = images_per_step(len(images), config)
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def indices(self, step: int) -> list[int]:
        size = self.per_step
        places = (divmod(n, len(self._images)) for n in range(step * size, (step + 1) * size))
        return [int(self._order(epoch)[place]) for epoch, place in places]

    def drawn_in(self, round_number: int) -> list[int]:
        """Each image that the round takes, once."""
        steps = range((round_number - 1) * self.per_round, round_number * self.per_round)
        return sorted({index for step in steps for index in self.indices(step)})

    def make(self, step: int) -> Batch:
        rng = seeds.generator(self._config.seed, "batch", self._client, step)
        progress = (step + 0.5) / (self.per_round * self._config.rounds)
        return self.drawn(self.indices(step), progress, rng)

    def drawn(self, indices: Sequence[int], progress: float, rng: np.random.Generator) -> Batch:
        augment, with_objects = self._config.train.augment, self._images.with_objects
        augmenter = Augmenter(self._images, augment, self._flip_chance, rng, with_objects)
        height, width, _ = np.max([self._images.pixels[i].shape for i in indices], axis=0)
        if crop := self._config.train.augment.crop_at(progress):
            height, width = min(height, crop), min(width, crop)
        pixels = np.empty((len(indices), padded(height), padded(width), 3), np.uint8)
        annotations = [
            augmenter.draw_crop(canvas, index) if crop else augmenter.draw(canvas, index, progress)
            for canvas, index in zip(pixels, indices, strict=True)
        ]
        colour_maps = augmenter.colour_maps(len(indices))
        seed = int(rng.integers(2**63))
        return Batch(pixels, colour_maps, annotations, progress, seed, self._left_out)

    def of_round(self, round_number: int, skip: int = 0, threads: int = 0) -> Iterator[Batch]:
        """With `threads`, batches are made ahead while a GPU works."""
        steps = range((round_number - 1) * self.per_round + skip, round_number * self.per_round)
        if not threads:
            yield from map(self.make, steps)
            return
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[Batch]] = deque()
            for step in steps:
                ahead.append(pool.submit(self.make, step))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            yield from (batch.result() for batch in ahead)

    def of_step(
        self, round_number: int, step: int, steps: int, size: int, draw: str
    ) -> Iterator[Batch]:
        """One batch of a round of many steps, and then others, to take its place if it fails.

        A batch holds no image twice. Another `draw` gives other batches.
        """
        count, label = len(self._images), (self._client, round_number, draw)
        order = self._order(round_number, draw)
        progress = (round_number - 1 + (step + 0.5) / steps) / self._config.rounds
        for tries in itertools.count():
            places = (step + tries) * size + np.arange(min(size, count))
            rng = seeds.generator(self._config.seed, "batch", *label, step, tries)
            yield self.drawn(order[places % count].tolist(), progress, rng)

    def _shuffle(self, *epoch: int | str) -> Ints:
        rng = seeds.generator(self._config.seed, "order", self._client, *epoch)
        return rng.permutation(len(self._images))
