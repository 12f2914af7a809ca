"""Decodes frames in a thread of its own, while the model works on the previous frame."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Self

from feddet.data.sources import Frame, Source


class Prefetcher:
    """A file waits for the model. A live source does not, so the model gets its newest frame."""

    def __init__(self, source: Source) -> None:
        self.dropped = 0
        self._source = source
        self._waiting: deque[tuple[Frame, float]] = deque()
        self._changed = threading.Condition()
        self._done = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()
        self._thread.join()

    def __iter__(self) -> Iterator[tuple[Frame, float]]:
        """Each frame, with the `perf_counter` time from which its latency counts."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._done)
                if not self._waiting:
                    break
                frame, arrived = self._waiting.popleft()
                self._changed.notify()
            yield frame, arrived if self._source.live else time.perf_counter()
        if self._failure:
            raise self._failure

    def _read(self) -> None:
        try:
            with closing(self._source.frames) as frames:
                for frame in frames:
                    with self._changed:
                        if not self._source.live:
                            self._changed.wait_for(lambda: not self._waiting or self._done)
                        if self._done:
                            return
                        self.dropped += len(self._waiting)
                        self._waiting.clear()
                        self._waiting.append((frame, time.perf_counter()))
                        self._changed.notify()
        except Exception as error:
            self._failure = error
        finally:
            self._finish()

    def _finish(self) -> None:
        with self._changed:
            self._done = True
            self._changed.notify_all()
