"""How near a real federated run comes to a bare PyTorch loop over the same network and loss.

    python -m benchmarks.training_speed KITTI_640

The run is the recipe kitti-specialists from scratch, timed over whole rounds: augmentation, TLS,
transfers, checks, the update and the commit. Scoring is set aside by scoring only a few frames. The
bare loop has its batches in memory. It is tried as one process on all cores and as one process for
each client, in float32 and in the run's precision, and the fastest of these is the baseline.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch

import feddet
from feddet.data.cache import CachedImages
from feddet.data.plan import plan_data
from feddet.detectors.device import pick_device, pick_precision
from feddet.detectors.ultralytics.common import library_batch
from feddet.detectors.ultralytics.library import tasks
from feddet.launch.request import requested_config
from feddet.machine import cores
from feddet.runs.directory import RunDirectory
from feddet.training.batches import Batches

RECIPE = "kitti-specialists"
WARM_UP_STEPS, TIMED_STEPS = 5, 40


def bare_loop(config, threads, precision, start_together):
    torch.set_num_threads(threads)
    device = pick_device(config.train.device)
    share = next(iter(plan_data(config).shares.values()))
    source = Batches(CachedImages(share.train, config.train.image_size), config, "bare")
    batches = [library_batch(*source.make(i).tensors(slice(None), device)) for i in range(10)]

    model = tasks.DetectionModel("yolov8n.yaml", nc=len(config.classes), verbose=False)
    model.to(device, memory_format=torch.channels_last)
    model.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    criterion = model.init_criterion()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step in range(WARM_UP_STEPS + TIMED_STEPS):
        if step == WARM_UP_STEPS:
            start_together.wait()
            started = time.perf_counter()
        batch = batches[step % len(batches)]
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            loss = criterion(model(batch["img"]), batch)[0].sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()  # waits for a GPU
    return TIMED_STEPS * config.train.images_per_pass / (time.perf_counter() - started)


def bare_speed(config, processes, precision):
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, spawn.Pool(processes) as pool:
        job = (config, max(1, cores() // processes), precision, manager.Barrier(processes))
        return sum(pool.starmap(bare_loop, [job] * processes, chunksize=1))


def with_few_validation_frames(data, folder):
    (folder / "ImageSets").mkdir(parents=True)
    (folder / "training").symlink_to(data.resolve() / "training")
    shutil.copy(data / "ImageSets/train.txt", folder / "ImageSets")
    frames = (data / "ImageSets/val.txt").read_text().split()[:4]
    (folder / "ImageSets/val.txt").write_text("\n".join(frames))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="the first is not timed")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    settings = {"model.weights": "none", "rounds": options.rounds, "train.device": options.device}

    with tempfile.TemporaryDirectory() as scratch:
        data = with_few_validation_frames(options.data, Path(scratch, "data"))
        run = RunDirectory(Path(scratch, "run"))
        config = requested_config(RECIPE, run, data, settings)
        precisions = dict.fromkeys(
            [torch.float32, pick_precision("auto", pick_device(options.device))]
        )
        bare = {}
        for precision in precisions:
            for processes in (1, config.partition.clients):
                bare[precision, processes] = speed = bare_speed(config, processes, precision)
                print(f"bare loop, {precision}, {processes} at once: {speed:.1f} images/s")
        rounds = feddet.run(RECIPE, run.root, data=data, set=settings, quiet=True).rounds[1:]

    whole = median(sum(each.examples.values()) / each.seconds for each in rounds)
    training = median(
        sum(count / each.train_seconds[client] for client, count in each.examples.items())
        for each in rounds
    )
    for name, speed in [("while training", training), ("over whole rounds", whole)]:
        print(f"feddet, {name}: {speed:.1f} images/s, {speed / max(bare.values()):.0%} of the best")


if __name__ == "__main__":
    main()
