"""A sweep's runs as `feddet run` processes, each with its share of a machine's cores."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feddet import files
from feddet.config.loading import as_yaml, settings_of, validate
from feddet.config.model import Config
from feddet.launch.children import Children
from feddet.sweeps.survey import Pending

_POLL_S = 0.1


@dataclass(frozen=True)
class Job:
    run: Path
    config: Config
    threads: int  # in each client process
    processes: int

    @property
    def cores(self) -> int:
        return self.threads * self.processes

    def attempt(self, stop: threading.Event | None = None) -> str | None:
        """Train until the run ends or `stop` is set. Returns why it failed, if it did."""
        stop = stop or threading.Event()
        name, sweep = self.run.name, self.run.parent
        config_file = sweep / "configs" / f"{name}.yaml"
        config_file.parent.mkdir(exist_ok=True)
        config = validate(settings_of(self.config) | {"train.threads": self.threads})
        files.write(config_file, as_yaml(config).encode())
        with Children(sweep / "logs") as children:
            options = ("--out", self.run, "--processes", self.processes)
            child = children.start(name, "run", config_file, *options)
            while not children.ended():
                if stop.wait(_POLL_S):
                    return "stopped"
            if not child.process.returncode:
                return None
            return str(child.failure()).removeprefix(name).lstrip(": ")


def divide_cores(pending: Sequence[Pending], machines: Sequence[int], at_once: int) -> list[Job]:
    """Jobs of which `at_once` fit on machines with these numbers of cores, if their threads allow.

    A run's thread count is part of its result, so one that is settled is never changed.
    """
    on_each = math.ceil(min(at_once, len(pending)) / len(machines))
    share = max(1, min(machines) // on_each)
    jobs = []
    for each in pending:
        threads = each.threads or 1
        processes = min(each.clients, max(1, share // threads))
        jobs.append(Job(each.trial.directory.root, each.trial.config, threads, processes))
    return jobs
