"""Training and scoring on a shared machine: one thread, all cores, and the default.

    python -m benchmarks.busy_cores

Each contestant is a process that repeats a YOLOv8n step, or scores some scenes, for `--seconds`.
Meanwhile another program holds no core, holds one, or holds one for the middle third of the time.
The contestants take turns, so that other work on the machine bears on all of them alike.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import product
from statistics import mean

from benchmarks.harness.figures import Figures, at_least, parser_for
from feddet.machine import cores, keep_freed_memory, share_cores

CONTESTANTS = {"one thread": 1, "all cores": cores(), "default": None}
TASKS = ["training", "scoring"]
LOADS = {"no load": (0, 0), "one core held": (0, 1), "held for a while": (1 / 3, 2 / 3)}
SPAWN = multiprocessing.get_context("spawn")


def hold_a_core(ready, from_s, until_s):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ready.wait()
    started = time.monotonic()
    time.sleep(from_s)
    while time.monotonic() - started < until_s:
        pass


@cache
def tasks(count, size, precision):
    """Each does a little work, and returns its number of images."""
    from feddet.detectors import threads
    from feddet.detectors.evaluation import evaluate
    from feddet.training.trainer import Tally
    from tests.support.training import bench

    keep_freed_memory()
    if count:
        threads.fix(count)
    settings = {"model.name": "yolov8n", "train.image_size": size, "train.precision": precision}
    trained, scored = bench(settings | {"train.steps": 10**6}), bench(settings)
    steps = trained.trainer.train(trained.job(), Tally())
    return {
        "training": lambda: next(steps) or trained.batches.per_step,
        "scoring": lambda: len(evaluate(scored.detector, scored.images)[1]),
    }


def measure(count, task, load, options):
    """Images a second, and the mean thread count."""
    import torch

    from feddet.detectors import threads

    work = tasks(count, options.size, options.precision)[task]
    with threads.following_load():
        work()
        start, end = (share * options.seconds for share in LOADS[load])
        other = SPAWN.Process(target=hold_a_core, args=(ready := SPAWN.Barrier(2), start, end))
        other.start()
        ready.wait()
        images, counts, started = 0, [], time.monotonic()
        while (seconds := time.monotonic() - started) < options.seconds:
            threads.adapt()
            counts.append(torch.get_num_threads())
            images += work()
        other.join()
    return images / seconds, mean(counts)


def main():
    parser = parser_for(__doc__, CONTESTANTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--size", type=at_least(64), default=320)
    parser.add_argument("--seconds", type=at_least(1), default=15)
    parser.add_argument("--repeats", type=at_least(1), default=3)
    options = parser.parse_args()
    figures = Figures(options)
    share_cores()
    with ExitStack() as stack:
        own = {name: stack.enter_context(ProcessPoolExecutor(1, SPAWN)) for name in options.only}
        for task, load in product(options.tasks, options.loads):
            table, samples = f"images/s, {task}, {load}", {name: [] for name in own}
            for _, name in product(range(options.repeats), own):
                job = own[name].submit(measure, CONTESTANTS[name], task, load, options)
                samples[name].append(job.result())
            for name, results in samples.items():
                speeds, counts = zip(*results, strict=True)
                figures.add(table, name, speeds, threads=mean(counts))
                print(f"{table} | {name}: {mean(counts):.1f} threads")
            figures.compare(table, "default", more_is_better=True)


if __name__ == "__main__":
    main()
