"""A sweep's runs as `feddet run` processes, each with its share of a machine's cores."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from feddet import files
from feddet.config.loading import as_yaml, settings_of, validate
from feddet.config.model import Config
from feddet.launch.children import Children
from feddet.logs import printable
from feddet.machine import cores
from feddet.sweeps.pending import Pending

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
    """Size the jobs so that `at_once` of them fit on machines with these numbers of cores.

    The thread count changes a run's rounding, so only its number of processes is adjusted.
    """
    on_each = math.ceil(min(at_once, len(pending)) / len(machines))
    share = max(1, min(machines) // on_each)
    jobs = []
    for each in pending:
        threads = each.threads or 1
        processes = min(each.clients, max(1, share // threads))
        jobs.append(Job(each.trial.directory.root, each.trial.config, threads, processes))
    return jobs


class Progress:
    """Prints how many runs have ended, and remembers why any failed."""

    def __init__(self, console: Console, out: Path, total: int, pending: int) -> None:
        self._console, self._out, self._total = console, out, total
        self._ended = total - pending
        self.failures: dict[str, str] = {}  # the cause, by the run's name

    def begin(self, where: str) -> None:
        self.say(f"training {self._total - self._ended} of {self._total} runs, {where}")
        self.say(f"each run's progress is in {self._out / 'logs'}")

    def ended(self, name: str, failure: str | None) -> None:
        self._ended += 1
        if failure:
            self.failures[name] = failure
        outcome = f"failed: {failure}" if failure else "finished"
        self.say(f"[{self._ended}/{self._total}] {name} {outcome}")

    def say(self, line: str) -> None:
        self._console.out(printable(line, limit=None), highlight=False)


def train_here(pending: Sequence[Pending], at_once: int, progress: Progress) -> None:
    jobs = divide_cores(pending, [cores()], at_once)
    fitting = max(1, cores() // max(job.cores for job in jobs))
    progress.begin(f"{min(at_once, fitting, len(jobs))} at a time on {cores()} cores")
    stop = threading.Event()
    pool = ThreadPoolExecutor(min(at_once, fitting))
    try:
        names = {pool.submit(job.attempt, stop): job.run.name for job in jobs}
        for future in as_completed(names):
            progress.ended(names[future], future.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # No waiting run may start from here on.
        stop.set()
        pool.shutdown()
