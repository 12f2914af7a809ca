"""Survives a lack of memory, by repeating the work in smaller passes for as long as it lasts."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from pydantic import BaseModel

from feddet.errors import FeddetError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# Only torch's GPU allocator raises OutOfMemoryError. The rest raise a plain RuntimeError, and
# cuBLAS and cuDNN often say only that they could not start, or found no way to do a convolution.
_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|allocate memory|bad_alloc|_ALLOC(ATION)?_FAILED"
    "|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR"
    "|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)
_PAUSES_S = (1, 2, 4, 8, 15)  # If even one image fails, wait for other programs to free memory.
_MOST_CALLS_BETWEEN_PROBES = 64


class PassSize(BaseModel):
    """How many images go through the network at once."""

    limit: int | None = None  # while memory is short
    calls: int = 0  # since it became short

    def fit(
        self, images: int, work: Callable[[int], Result], undo: Callable[[], None] = lambda: None
    ) -> Result:
        """Call `work` with the largest size up to `images` that fits, and `undo` each failure."""
        # The full size is probed ever more rarely: after 1, 2, 4, ... calls.
        is_probe = self.calls.bit_count() == 1 or self.calls % _MOST_CALLS_BETWEEN_PROBES == 0
        for size in _sizes(images if is_probe else min(images, self.limit or images)):
            try:
                result = work(size)
            except (RuntimeError, MemoryError) as error:
                is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
                if not is_typed and not _OUT_OF_MEMORY.search(str(error)):
                    raise
                cause = str(error).partition("\n")[0] or type(error).__name__
            else:
                self._remember(size if size < images else None)
                return result
            # Out here, the exception no longer holds the failed pass's activations.
            undo()
            torch.cuda.empty_cache()
        raise FeddetError(
            "the model and one image do not fit in memory: stop other programs that use it, or "
            f"use a smaller train.image_size or model, or freeze part of it. The cause: {cause}"
        )

    def _remember(self, limit: int | None) -> None:
        if limit and limit != self.limit:
            log.warning("out of memory: %d images at a time, until there is room again", limit)
        self.limit, self.calls = limit, self.calls + 1 if limit else 0


def _sizes(size: int) -> Iterator[int]:
    """The sizes to try. The first is tried twice, so that a brief shortage changes no result."""
    yield size
    while size:
        yield size
        size //= 2
    for pause_s in _PAUSES_S:
        time.sleep(pause_s)
        yield 1
