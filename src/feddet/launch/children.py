"""The services, as child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from feddet.errors import ERROR_PREFIX, FeddetError

_SUPERVISED = "FEDDET_SUPERVISED"
_GRACE_S = 10


class Child:
    def __init__(self, name: str, arguments: Sequence[object], logs: Path) -> None:
        self.name, self.log = name, logs / f"{name}.log"
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "feddet", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if name == "aggregator" else log,
                stderr=log,
                env={**os.environ, _SUPERVISED: "1"},
                start_new_session=True,  # Ctrl-C then reaches only the parent, which stops it.
            )

    def failure(self) -> FeddetError:
        """An error that says, from its log and exit status, why the process ended early."""
        code = self.process.wait()
        with self.log.open(errors="replace") as log:
            log.seek(self._log_start)
            lines = log.read().splitlines()
        if said := [line for line in lines if line.startswith(ERROR_PREFIX)]:
            return FeddetError(f"{self.name}: {said[-1].removeprefix(ERROR_PREFIX)}")
        if code < 0:
            hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
            cause = f"was killed by {signal.Signals(-code).name}{hint}"
        else:
            cause = f"failed with {lines[-1]}" if code and lines else "was stopped"
        return FeddetError(
            f"{self.name} {cause}. See {self.log}; the same command continues the run"
        )


class Children:
    def __init__(self, logs: Path) -> None:
        logs.mkdir(exist_ok=True)
        self._logs = logs
        self._started: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._started:
            child.process.terminate()
        deadline = time.monotonic() + _GRACE_S
        for child in self._started:
            with child.process:  # closes its pipes, and waits
                try:
                    child.process.wait(max(0, deadline - time.monotonic()))
                except (subprocess.TimeoutExpired, KeyboardInterrupt):
                    child.process.kill()

    def start(self, name: str, *arguments: object) -> Child:
        self._started.append(Child(name, arguments, self._logs))
        return self._started[-1]

    def ended(self) -> list[Child]:
        return [child for child in self._started if child.process.poll() is not None]


def follow_parent() -> None:
    """In a child: stop when the parent's end of standard input closes, however the parent died."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(_SUPERVISED, None):
        threading.Thread(target=watch, daemon=True).start()
